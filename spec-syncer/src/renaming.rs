//! Puts what the host says about a copy into the workspace's names.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use crate::{names::host_name, references};

pub(crate) struct Renaming(Vec<(String, String)>);

impl Renaming {
    pub(crate) fn new(source: &DynamicObject, copy: &DynamicObject) -> Self {
        let namespace = source.namespace().unwrap_or_default();
        let host = copy.namespace().unwrap_or_default();
        let mut pairs = Vec::from_iter(copy.uid().zip(source.uid()));
        let own = Vec::from_iter(references::ephemeral_claims(source).chain([source.name_any()]));
        let names = references::of(source).into_iter().map(|(_, name)| name).chain(own.iter().map(String::as_str));
        for name in names.filter(|name| name.len() <= references::LONGEST_NAME) {
            let copy = host_name(&namespace, name);
            // The host namespace's name may be an everyday word, so it is replaced only beside a copy's.
            pairs.extend([
                (format!("{copy}_{host}"), format!("{name}_{namespace}")),
                (format!("{host}/{copy}"), format!("{namespace}/{name}")),
                (format!("{host}\"/\"{copy}"), format!("{namespace}\"/\"{name}")),
                (copy, name.to_owned()),
            ]);
        }
        Self(pairs)
    }

    pub(crate) fn text(&self, text: &str) -> String {
        // One pass, since a tenant's name may itself hold a copy's.
        let mut renamed = String::new();
        let mut rest = text;
        loop {
            let mut characters = rest.chars();
            if let Some((after, own)) = self.0.iter().find_map(|(host, own)| Some((rest.strip_prefix(host)?, own))) {
                renamed.push_str(own);
                rest = after;
            } else if let Some(character) = characters.next() {
                renamed.push(character);
                rest = characters.as_str();
            } else {
                return renamed;
            }
        }
    }

    /// Renames in every `message` of a status.
    pub(crate) fn messages(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.messages(item)),
            Value::Object(fields) => fields.iter_mut().for_each(|(field, value)| match value {
                Value::String(text) if field == "message" => *text = self.text(text),
                value => self.messages(value),
            }),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn copies_get_their_sources_names_and_the_host_namespace_only_beside_them() {
        let spec = json!({"volumes": [{"secret": {"secretName": "login"}}]});
        let [source, copy] = [("shop", "1-1"), ("pod", "2-2")].map(|(namespace, uid)| {
            let metadata = json!({"namespace": namespace, "name": "web", "uid": uid});
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
        });
        let web = host_name("shop", "web");
        let login = host_name("shop", "login");
        let mut status = json!([{"message": format!("pod {web}_pod(2-2): secret \"{login}\", pod/{login}")}]);
        Renaming::new(&source, &copy).messages(&mut status);
        assert_eq!(status[0]["message"], "pod web_shop(1-1): secret \"login\", shop/login");
    }

    #[test]
    fn a_name_that_holds_a_copys_name_is_not_renamed_again() {
        let nested = format!("a-{}", host_name("shop", "b"));
        let secrets = ["b", &nested].map(|name| json!({"name": name}));
        let metadata = json!({"namespace": "shop", "name": "web"});
        let pod = serde_json::from_value(json!({"metadata": metadata, "spec": {"imagePullSecrets": secrets}})).unwrap();
        assert_eq!(Renaming::new(&pod, &pod).text(&format!("é {}", host_name("shop", &nested))), format!("é {nested}"));
    }
}
