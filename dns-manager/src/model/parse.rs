//! Reads the lists of addresses and ranges that the API gives as text.

/// The items that parse.
pub(crate) fn parse_all<T: std::str::FromStr>(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<T> {
    texts.into_iter().filter_map(|text| text.as_ref().parse().ok()).collect()
}
