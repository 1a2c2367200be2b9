//! Where a workspace's settings come from: its WorkspaceDNS, then one namespace's annotation, then a profile, and
//! then the fleet.

use dns_gate::{WorkspaceDNSSpec, WorkspaceId};
pub(crate) use dns_record::Accepted;
use serde_json::{Map, Value};

use super::{
    labels::NAMESPACE_SETTINGS,
    permit::fields,
    problem::{Problem, Reason, Remedy},
    profile::Profile,
    rows::Precedence,
    schema::Setting,
};

/// A member namespace that has the annotation.
pub(crate) struct Annotated<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) uid: Option<&'a str>,
    pub(crate) precedence: Precedence,
    pub(crate) settings: &'a Result<WorkspaceDNSSpec, String>,
}

/// What comes of a workspace's annotations.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    pub(crate) accepted: Option<Accepted>,
    /// Each namespace whose annotation is not in use, and why.
    pub(crate) refused: Vec<(String, Problem)>,
    /// Set while the accepted settings are those of a namespace that has gone.
    pub(crate) outlived: Option<Problem>,
}

impl Choice {
    /// For a workspace whose annotated namespace has gone. Its other namespaces' pods still count on the settings.
    pub(crate) fn outliving(last: Accepted) -> Self {
        let fault =
            format!("namespace {} has left the workspace, and the settings in its annotation stay", last.namespace);
        let problem = Problem::new(Reason::AnnotatedNamespaceGone, fault, Remedy::AnnotateAnother);
        Self { accepted: Some(last), refused: Vec::new(), outlived: Some(problem) }
    }

    /// `last` is what was accepted before. `leads_back` says whether a base has this workspace as its base, in the end.
    pub(crate) fn new(
        mut annotated: Vec<Annotated<'_>>,
        last: Option<Accepted>,
        leads_back: impl Fn(&WorkspaceId) -> bool,
    ) -> Self {
        // Creation times have whole seconds. In a tie the holder stays.
        let is_holder = |namespace| last.as_ref().is_some_and(|last| last.namespace == namespace);
        annotated.sort_by_key(|one| (one.precedence, !is_holder(one.namespace), one.namespace));
        let [oldest, others @ ..] = &annotated[..] else { return Self::default() };

        let mut refused = Vec::new();
        let mut refuse = |namespace: &str, reason, cause: &str, remedy| {
            let fault = format!("the annotation {NAMESPACE_SETTINGS} of namespace {namespace} is not used: {cause}");
            refused.push((namespace.to_owned(), Problem::new(reason, fault, remedy)));
        };
        let checked = oldest.settings.clone().and_then(|settings| match &settings.base {
            Some(base) if leads_back(&WorkspaceId::from_name_or_id(base)) => {
                Err(format!("base: {base:?} would make a loop, since it is this workspace or a preview of it"))
            }
            _ => Ok(settings),
        });
        let accepted = match checked {
            Ok(settings) => {
                Some(Accepted { namespace: oldest.namespace.into(), uid: oldest.uid.map(str::to_owned), settings })
            }
            Err(cause) => {
                refuse(oldest.namespace, Reason::InvalidAnnotation, &cause, Remedy::CorrectAnnotation);
                last.clone()
            }
        };
        for other in others.iter().filter(|other| !other.precedence.terminating) {
            match other.settings {
                Err(cause) => refuse(other.namespace, Reason::InvalidAnnotation, cause, Remedy::CorrectAnnotation),
                same if same == oldest.settings || oldest.settings.is_err() => {}
                Ok(_) => {
                    let cause = format!("that of the older {} differs", oldest.namespace);
                    refuse(other.namespace, Reason::AnnotationsDiffer, &cause, Remedy::AlignAnnotations);
                }
            }
        }
        Self { accepted, refused, outlived: None }
    }
}

/// The layers above the fleet's defaults.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    pub(crate) resource: &'a WorkspaceDNSSpec,
    pub(crate) annotation: Option<&'a Accepted>,
    pub(crate) profile: Option<&'a Profile>,
}

impl Layers<'_> {
    /// Maps merge key by key, and `own` adds up. Any other setting comes whole from one layer.
    pub(crate) fn merged(self) -> WorkspaceDNSSpec {
        let profile = self.profile.map(|profile| &profile.settings);
        let annotation = self.annotation.map(|annotation| &annotation.settings);
        if profile.is_none() && annotation.is_none() {
            return self.resource.clone();
        }
        let mut merged = Map::new();
        for (field, upper) in [profile, annotation, Some(self.resource)].into_iter().flatten().flat_map(fields) {
            match (merged.get_mut(&field), upper) {
                (Some(Value::Object(lower)), Value::Object(upper)) if is_map(&field) => {
                    lower.retain(|key, _| !has_key(&upper, key));
                    lower.extend(upper);
                }
                (Some(Value::Array(lower)), Value::Array(upper)) => lower.extend(upper),
                (_, upper) => _ = merged.insert(field, upper),
            }
        }
        serde_json::from_value(Value::Object(merged)).unwrap_or_else(|_| self.resource.clone())
    }

    /// Which of them gives a field, or one key of a map. `None` if the fleet does.
    pub(crate) fn origin(self, field: &str, key: Option<&str>) -> Option<String> {
        let gives = |spec| match (fields(spec).get(field), key) {
            (Some(Value::Object(map)), Some(key)) if is_map(field) => has_key(map, key),
            (value, _) => value.is_some(),
        };
        if gives(self.resource) {
            return Some(format!("the WorkspaceDNS's spec.{field}"));
        }
        if let Some(annotation) = self.annotation.filter(|annotation| gives(&annotation.settings)) {
            return Some(format!("the annotation of namespace {}", annotation.namespace));
        }
        let profile = self.profile.filter(|profile| gives(&profile.settings))?;
        Some(format!("the profile {}", profile.name))
    }
}

fn is_map(field: &str) -> bool {
    Setting::named(field).is_ok_and(Setting::is_map)
}

/// The keys of every map are domain names.
fn has_key(map: &Map<String, Value>, key: &str) -> bool {
    map.keys().any(|other| other.trim_end_matches('.').eq_ignore_ascii_case(key.trim_end_matches('.')))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_resource_wins_field_by_field_and_key_by_key() {
        let spec = |value| serde_json::from_value::<WorkspaceDNSSpec>(value).unwrap();
        let resource = spec(json!({"zone": "upper", "hosts": {"A.example.": "a.upper"}}));
        let settings = spec(json!({"zone": "lower", "base": "b", "hosts": {"a.example": "a.lower", "c": "c.lower"}}));
        let layers = Layers {
            resource: &resource,
            annotation: Some(&Accepted { namespace: "h1".into(), uid: None, settings }),
            profile: None,
        };
        assert_eq!(
            json!(layers.merged()),
            json!({"zone": "upper", "base": "b", "hosts": {"A.example.": ["a.upper"], "c": ["c.lower"]}})
        );
        assert_eq!(layers.origin("hosts", Some("a.example")).unwrap(), "the WorkspaceDNS's spec.hosts");
        assert_eq!(layers.origin("hosts", Some("c")).unwrap(), "the annotation of namespace h1");
        assert_eq!(layers.origin("hosts", Some("d")).or(layers.origin("mode", None)), None);
    }

    #[test]
    fn a_profile_lies_under_both_and_a_list_of_outside_names_comes_whole_from_one_layer() {
        let spec = |value| serde_json::from_value::<WorkspaceDNSSpec>(value).unwrap();
        let settings = json!({"outside": {"mode": "Audit"}, "hosts": {"a": "a.b"}, "queryLog": "All"});
        let profiles = json!([{"name": "ci", "selector": "", "settings": settings}]).to_string();
        let profiles = crate::model::profile::Profiles::parse(&profiles).unwrap();
        let resource = spec(json!({"outside": {"allow": ["c"]}, "hosts": {"d": "a.b"}}));
        let layers = Layers { resource: &resource, annotation: None, profile: profiles.named(Some("ci")) };
        let merged = json!({"outside": {"allow": ["c"]}, "hosts": {"a": ["a.b"], "d": ["a.b"]}, "queryLog": "All"});
        assert_eq!(json!(layers.merged()), merged);
        assert_eq!(layers.origin("hosts", Some("a")).unwrap(), "the profile ci");
        assert_eq!(layers.origin("outside", Some("mode")).unwrap(), "the WorkspaceDNS's spec.outside");
    }
}
