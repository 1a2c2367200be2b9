//! Labels, annotations or a selector, packed into one string. A map takes over 500 bytes for its first entry.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PackedMarks {
    /// Each key, followed by its value.
    text: Box<str>,
    /// The lengths of each key and of its value.
    lengths: Box<[(usize, usize)]>,
}

impl PackedMarks {
    pub(crate) fn pack(marks: Option<BTreeMap<String, String>>) -> Self {
        let marks = marks.unwrap_or_default();
        Self {
            text: marks.iter().flat_map(|(key, value)| [key.as_str(), value]).collect(),
            lengths: marks.iter().map(|(key, value)| (key.len(), value.len())).collect(),
        }
    }

    pub(crate) fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// `None` if there are none, as the API server has it.
    pub(crate) fn unpack(&self) -> Option<BTreeMap<String, String>> {
        (!self.lengths.is_empty()).then(|| self.to_map())
    }

    pub(crate) fn get(&self, wanted: &str) -> Option<&str> {
        self.iter().find_map(|(key, value)| (key == wanted).then_some(value))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lengths.iter().scan(&*self.text, |rest, (key, value)| {
            let (pair, later) = rest.split_at_checked(key + value)?;
            *rest = later;
            pair.split_at_checked(*key)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_as_it_was_packed() {
        let pairs = [("a", ""), ("ab", "ü\0\n"), ("b", "ab")];
        let map = BTreeMap::from(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let marks = PackedMarks::pack(Some(map.clone()));
        assert_eq!(["a", "ab", "b", "ü"].map(|key| marks.get(key)), [Some(""), Some("ü\0\n"), Some("ab"), None]);
        assert_eq!((marks.unpack(), PackedMarks::pack(None).unpack()), (Some(map), None));
    }
}
