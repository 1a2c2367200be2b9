//! Calico's selector expressions, such as `app == "web" && !has(canary)`.

use anyhow::{Context, bail, ensure};

use crate::diagnose::doctor::policies::selector::{Field, Selector, Test};

/// Tenants write these, and each level takes a frame of our stack.
const DEEPEST: usize = 32;
const NAME: &str = "projectcalico.org/name";

/// Whose labels an expression is about.
#[derive(Clone, Copy)]
pub(super) enum Of {
    Pod,
    Namespace,
    Account,
}

pub(super) fn parse(text: &str, of: Of) -> anyhow::Result<Selector> {
    let mut parser = Parser { rest: text, of };
    let selector = parser.alternatives(0)?;
    ensure!(parser.rest.trim().is_empty(), "a selector has text after its end");
    Ok(selector)
}

struct Parser<'a> {
    rest: &'a str,
    of: Of,
}

impl Parser<'_> {
    /// `||` binds least, then `&&`, then `!`.
    fn alternatives(&mut self, depth: usize) -> anyhow::Result<Selector> {
        let mut alternatives = Vec::new();
        loop {
            let mut parts = vec![self.term(depth)?];
            while self.take("&&") {
                parts.push(self.term(depth)?);
            }
            alternatives.push(Selector::All(parts));
            if !self.take("||") {
                return Ok(Selector::Any(alternatives));
            }
        }
    }

    fn term(&mut self, depth: usize) -> anyhow::Result<Selector> {
        ensure!(depth < DEEPEST, "a selector is nested too deeply");
        if self.take("!") {
            return Ok(self.term(depth + 1)?.negated());
        }
        let selector = if self.take("(") {
            self.alternatives(depth + 1)?
        } else if self.take("has(") {
            Selector::Label(self.field()?, Test::Exists)
        } else if self.take("all(") {
            Selector::EVERYTHING
        } else if self.take("global(") {
            // It picks what is in no namespace, and so no pod.
            Selector::NOTHING
        } else {
            return self.comparison();
        };
        ensure!(self.take(")"), "a selector lacks a closing parenthesis");
        Ok(selector)
    }

    fn comparison(&mut self) -> anyhow::Result<Selector> {
        let field = self.field()?;
        let is_unequal = self.take("!=");
        let is_negated = is_unequal || self.take("not");
        let test = if is_unequal || self.take("==") {
            Test::In(vec![self.quoted()?])
        } else if self.take("in") {
            Test::In(self.set()?)
        } else if self.take("contains") {
            Test::Contains(self.quoted()?)
        } else if self.take("starts") && self.take("with") {
            Test::StartsWith(self.quoted()?)
        } else if self.take("ends") && self.take("with") {
            Test::EndsWith(self.quoted()?)
        } else {
            bail!("a selector has an unknown operator");
        };
        let selector = Selector::Label(field, test);
        Ok(if is_negated { selector.negated() } else { selector })
    }

    fn field(&mut self) -> anyhow::Result<Field> {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c)).unwrap_or(text.len());
        let (key, rest) = text.split_at(end);
        self.rest = rest;
        Ok(match (self.of, key) {
            (_, "") => bail!("a selector lacks a label's name"),
            (Of::Namespace, NAME) | (Of::Pod, "projectcalico.org/namespace") => Field::namespace_name(),
            (Of::Account, NAME) | (Of::Pod, "projectcalico.org/serviceaccount") => Field::Account,
            (Of::Pod, "projectcalico.org/orchestrator") => Field::Constant("k8s"),
            (Of::Pod, _) => Field::Pod(key.into()),
            (Of::Namespace, _) => Field::Namespace(key.into()),
            (Of::Account, _) => bail!("it selects by the labels of ServiceAccounts, which doctor does not read"),
        })
    }

    fn set(&mut self) -> anyhow::Result<Vec<String>> {
        ensure!(self.take("{"), "a selector lacks a set of values");
        let mut values = Vec::new();
        while !self.take("}") {
            values.push(self.quoted()?);
            self.take(",");
        }
        Ok(values)
    }

    fn quoted(&mut self) -> anyhow::Result<String> {
        let quote = ["\"", "'"].into_iter().find(|quote| self.take(quote)).context("a selector lacks a value")?;
        let (value, rest) = self.rest.split_once(quote).context("a selector lacks a closing quote")?;
        self.rest = rest;
        Ok(value.into())
    }

    /// Moves past a token, if it comes next.
    fn take(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{diagnose::doctor::policies::selector::Endpoint, model::labels::NAMESPACE_NAME};

    #[test]
    fn every_operator_picks_what_it_should() {
        let pod = Endpoint {
            namespace_labels: [(NAMESPACE_NAME.into(), "shop".into())].into(),
            labels: [("app".into(), "web-1".into()), ("hash".into(), "x".into())].into(),
            ..Endpoint::default()
        };
        for (text, expected) in [
            ("all()", true),
            ("global()", false),
            ("app=='web-1' && hash == \"x\"", true),
            ("tier != 'db'", true),
            ("! has( app )", false),
            ("app in {'a', 'web-1'} && tier not in {'db'}", true),
            ("app in {}", false),
            ("app starts with 'web' && app ends with '1' && app contains 'b-'", true),
            ("has(app) || has(a) && has(b)", true),
            ("(has(app) || has(a)) && has(b)", false),
            ("projectcalico.org/namespace == 'shop' && projectcalico.org/orchestrator == 'k8s'", true),
        ] {
            assert_eq!(parse(text, Of::Pod).unwrap().matches(&pod), expected, "{text}");
        }
    }

    #[test]
    fn nonsense_is_an_error_however_deep() {
        for text in ["a", "a = 'b'", "a == 'b", "(all()", "all())", "a in {'b'", "é == ''", &"(!".repeat(100_000)] {
            assert!(parse(text, Of::Pod).is_err(), "{text:.20}");
        }
    }
}
