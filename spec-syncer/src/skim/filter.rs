//! Cuts JSON down to a shape, one chunk at a time, without holding what it drops. No I/O.
//!
//! It does not validate. The parser that reads its output does.

use super::shape::Shape;

/// About how many bytes a parsed map takes, and each key or value in a map or an array.
const MAP_WEIGHT: usize = 640;
const ITEM_WEIGHT: usize = 64;

/// About how many bytes of memory this JSON takes once it is parsed.
pub(crate) fn weight(json: &[u8]) -> usize {
    let mut scanner = Scanner::default();
    scanner.find_end(json);
    json.len() + scanner.weight
}

/// It takes any number of documents in a row, and ends each with a newline, as a watch does.
pub(super) struct Filter {
    root: Shape,
    /// The maps and arrays that are open, and whose items have shapes of their own. So shapes bound its length.
    open: Vec<Level>,
    /// The key of the value that comes next or is being read, in its quotes.
    key: Vec<u8>,
    token: Option<(Token, Scanner)>,
    /// What parsing the output so far would take, beyond the output's own length.
    parsed_weight: usize,
}

struct Level {
    shape: Shape,
    is_map: bool,
    has_output: bool,
}

/// A key or a value that is being read, by what becomes of it.
enum Token {
    Key,
    Dropped,
    Kept,
    Quoted,
    /// It is kept if it ends within the limit.
    Held {
        text: Vec<u8>,
        limit: usize,
    },
}

impl Filter {
    pub(super) fn new(root: Shape) -> Self {
        Self { root, open: Vec::new(), key: Vec::new(), token: None, parsed_weight: 0 }
    }

    pub(super) fn parsed_weight(&self) -> usize {
        self.parsed_weight
    }

    pub(super) fn feed(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while let Some(&byte) = input.first() {
            let used = match self.token.take() {
                Some((token, scanner)) => self.read_token(token, scanner, input, output),
                None => self.read_between_tokens(byte, output),
            };
            input = &input[used..];
        }
    }

    /// Returns how many bytes it used, which is none if a token starts here.
    fn read_between_tokens(&mut self, byte: u8, output: &mut Vec<u8>) -> usize {
        if matches!(byte, b'}' | b']') {
            self.open.pop();
            output.push(byte);
            if self.open.is_empty() {
                output.push(b'\n');
            }
        }
        if is_delimiter(byte) {
            return 1;
        }
        let shape = match self.open.last() {
            None => self.root,
            Some(level) if !level.is_map => level.shape,
            Some(_) if self.key.is_empty() => {
                self.token = Some((Token::Key, Scanner::default()));
                return 0;
            }
            Some(level) => level.shape.of_field(self.key.get(1..self.key.len() - 1).unwrap_or_default()),
        };
        let token = match shape {
            Shape::Nothing => Token::Dropped,
            Shape::AtMost(limit) => Token::Held { text: Vec::new(), limit },
            Shape::Text => {
                self.begin_value(output);
                output.push(b'"');
                Token::Quoted
            }
            Shape::Only(_) | Shape::Except(_) | Shape::Reply(_) if matches!(byte, b'{' | b'[') => {
                self.begin_value(output);
                output.push(byte);
                self.open.push(Level { shape, is_map: byte == b'{', has_output: false });
                return 1;
            }
            _ => {
                self.begin_value(output);
                Token::Kept
            }
        };
        self.token = Some((token, Scanner::default()));
        0
    }

    /// Returns how many bytes it used.
    fn read_token(&mut self, mut token: Token, mut scanner: Scanner, input: &[u8], output: &mut Vec<u8>) -> usize {
        let end = scanner.find_end(input);
        let part = &input[..end.unwrap_or(input.len())];
        match &mut token {
            Token::Key => self.key.extend_from_slice(part),
            Token::Dropped => {}
            Token::Kept => {
                output.extend_from_slice(part);
                self.parsed_weight += std::mem::take(&mut scanner.weight);
            }
            Token::Quoted => quote(part, output),
            Token::Held { text, limit } if text.len() + part.len() <= *limit => text.extend_from_slice(part),
            Token::Held { .. } => token = Token::Dropped,
        }
        if end.is_none() {
            self.token = Some((token, scanner));
            return part.len();
        }
        match token {
            Token::Key | Token::Kept => {}
            Token::Dropped => self.key.clear(),
            Token::Quoted => output.push(b'"'),
            Token::Held { text, .. } => {
                self.begin_value(output);
                output.extend_from_slice(&text);
                self.parsed_weight += scanner.weight;
            }
        }
        part.len()
    }

    /// Writes the comma and the key that go before a value, once it is known that the value is kept.
    fn begin_value(&mut self, output: &mut Vec<u8>) {
        let Some(level) = self.open.last_mut() else { return };
        if std::mem::replace(&mut level.has_output, true) {
            output.push(b',');
        }
        if level.is_map {
            output.append(&mut self.key);
            output.push(b':');
        }
    }
}

/// Writes JSON text as the inside of a JSON string.
fn quote(text: &[u8], output: &mut Vec<u8>) {
    let mut start = 0;
    for (position, &byte) in text.iter().enumerate() {
        if byte == b'"' || byte == b'\\' {
            output.extend_from_slice(&text[start..position]);
            output.push(b'\\');
            start = position;
        } else if byte < b' ' {
            // In JSON that can only be white space between tokens.
            output.extend_from_slice(&text[start..position]);
            start = position + 1;
        }
    }
    output.extend_from_slice(&text[start..]);
}

fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b'}' | b']') || byte.is_ascii_whitespace()
}

/// Finds where one value ends, and weighs it on the way.
#[derive(Default)]
struct Scanner {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    weight: usize,
}

impl Scanner {
    /// How many bytes of the input belong to the value. `None` if all do, and more may follow.
    fn find_end(&mut self, input: &[u8]) -> Option<usize> {
        let mut position = 0;
        while position < input.len() {
            let byte = input[position];
            position += 1;
            if self.is_escaped {
                self.is_escaped = false;
                continue;
            }
            match byte {
                b'"' => self.is_in_string = !self.is_in_string,
                b'\\' => self.is_escaped = true,
                _ if self.is_in_string => continue,
                // A number or a word ends at the first byte that is not its own.
                _ if self.depth == 0 && is_delimiter(byte) => return Some(position - 1),
                b'{' => {
                    self.depth += 1;
                    self.weight += MAP_WEIGHT;
                }
                b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                b',' | b':' => self.weight += ITEM_WEIGHT,
                _ => {}
            }
            if self.depth == 0 && !self.is_in_string && matches!(byte, b'"' | b'}' | b']') {
                return Some(position);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;
    use crate::skim::shape::{FULL, NAMES};

    fn filtered(shape: Shape, text: &[u8], chunk: usize) -> Vec<u8> {
        let mut filter = Filter::new(shape);
        let mut output = Vec::new();
        text.chunks(chunk).for_each(|chunk| filter.feed(chunk, &mut output));
        output
    }

    #[test]
    fn lists_and_watches_keep_the_names_and_what_it_takes_to_go_on() {
        let large = json!({"metadata": {"name": "a", "annotations": {"x": "}"}, "managedFields": [{}]}, "data": {}});
        let small = json!({"metadata": {"name": "a", "annotations": {}}});
        let list = |item| json!({"kind": "List", "metadata": {"continue": "next"}, "items": [item, item]});
        let event = |object| json!({"type": "ADDED", "object": object});
        let expired = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}});
        let input = format!("{}\n{}\n{expired}\n", list(&large), event(&large));
        let output = String::from_utf8(filtered(Shape::Reply(&NAMES), input.as_bytes(), 7)).unwrap();
        assert_eq!(output, format!("{}\n{}\n{expired}\n", list(&small), event(&small)));
    }

    #[test]
    fn a_value_over_its_limit_is_left_out_with_its_key() {
        let shape = Shape::Except(&[("a", Shape::AtMost(4)), ("b", Shape::AtMost(4))]);
        assert_eq!(filtered(shape, br#"{"a":"123","b":"12","c":1}"#, 2), b"{\"b\":\"12\",\"c\":1}\n");
    }

    #[test]
    fn many_small_maps_weigh_more_than_one_string_of_their_length() {
        let maps = json!(vec![json!({"name": "a"}); 1000]).to_string();
        assert!(weight(maps.as_bytes()) > 50 * weight(json!(maps).to_string().as_bytes()) / 2);
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = r#"[a"\\{}\[\],: \né]{0,5}"#;
        let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map(Value::from), text.prop_map(Value::from)];
        leaf.prop_recursive(3, 20, 4, move |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                collection::btree_map(text, inner, 0..4).prop_map(|map| json!(map)),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_kept_is_unchanged_wherever_the_chunks_end(
            [data, dropped, spec] in [values(), values(), values()],
            chunk in 1..20_usize,
            is_pretty: bool,
        ) {
            let object = json!({"data": data, "metadata": {"managedFields": dropped, "x": spec}, "spec": spec});
            let text = if is_pretty { format!("{object:#}") } else { object.to_string() };
            let mut kept: Value = serde_json::from_slice(&filtered(FULL, text.as_bytes(), chunk)).unwrap();
            kept["data"] = serde_json::from_str(kept["data"].as_str().unwrap()).unwrap();
            prop_assert_eq!(kept, json!({"data": data, "metadata": {"x": spec}, "spec": spec}));
        }

        #[test]
        fn text_that_is_no_json_comes_to_an_end(text in r#"[a1"\\{}\[\],: ]{0,40}"#, chunk in 1..9_usize) {
            prop_assert!(filtered(FULL, text.as_bytes(), chunk).len() <= 4 * text.len());
        }
    }
}
