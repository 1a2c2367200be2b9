//! Kubernetes' quantities, read closely enough to compare two sizes.

/// Each suffix with its base and its power.
const SUFFIXES: [(&str, f64, i32); 13] = [
    ("Ki", 1024.0, 1),
    ("Mi", 1024.0, 2),
    ("Gi", 1024.0, 3),
    ("Ti", 1024.0, 4),
    ("Pi", 1024.0, 5),
    ("Ei", 1024.0, 6),
    ("m", 1000.0, -1),
    ("k", 1000.0, 1),
    ("M", 1000.0, 2),
    ("G", 1000.0, 3),
    ("T", 1000.0, 4),
    ("P", 1000.0, 5),
    ("E", 1000.0, 6),
];

pub(crate) fn parse(text: &str) -> Option<f64> {
    for (suffix, base, power) in SUFFIXES {
        if let Some(number) = text.strip_suffix(suffix) {
            return Some(number.parse::<f64>().ok()? * base.powi(power));
        }
    }
    text.parse().ok()
}
