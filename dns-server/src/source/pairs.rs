//! A mapping's keys and values, as written.

/// All keys and values lie in one string, which takes a third of the memory that a string for each would.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Pairs {
    text: String,
    /// Where each key and each value ends.
    ends: Vec<[usize; 2]>,
}

impl Pairs {
    pub(super) fn push(&mut self, key: &str, value: &str) {
        let ends = [key, value].map(|text| {
            self.text.push_str(text);
            self.text.len()
        });
        self.ends.push(ends);
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|[_, end]| *end));
        starts.zip(&self.ends).map(|(start, &[middle, end])| (&self.text[start..middle], &self.text[middle..end]))
    }

    pub(super) fn repeated_key(&self) -> Option<&str> {
        let mut keys = Vec::from_iter(self.iter().map(|(key, _)| key));
        keys.sort_unstable();
        keys.array_windows().find(|[first, second]| first == second).map(|[key, _]| *key)
    }
}

impl<Text: AsRef<str>> FromIterator<(Text, Text)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(all: I) -> Self {
        let mut pairs = Self::default();
        all.into_iter().for_each(|(key, value)| pairs.push(key.as_ref(), value.as_ref()));
        pairs
    }
}
