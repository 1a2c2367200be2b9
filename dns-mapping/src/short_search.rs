//! Questions that ask the nameserver to walk a pod's search path.
//!
//! Under `search: Short`, a pod's first search domain is `NAMESPACE.LABEL.ZONE`. Only a resolver that is about to walk
//! the usual path asks in it, so the question cannot be mistaken for a Service's or a pod's full name.

use hickory_proto::rr::Name;

use crate::{NameError, WorkspaceName, Zone};

/// The search path that the nameserver walks: the workspace's three domains, and then the nodes' own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchPath {
    /// Stands for this path in a search domain. A pod that was given another path has another label.
    pub label: String,
    pub(crate) nodes: Vec<WorkspaceName>,
}

impl SearchPath {
    /// How every label starts. It is no top-level domain, so no outside name ends in it.
    pub const STEM: &str = "short-search";

    /// `nodes` are the nodes' own domains.
    pub fn new(label: String, nodes: &[String]) -> Result<Self, NameError> {
        Ok(Self { label, nodes: nodes.iter().map(|domain| domain.parse()).collect::<Result<_, _>>()? })
    }

    /// The search that a question for this name asks for, if it asks for one in this zone.
    pub fn search<'a>(&'a self, name: &'a Name, zone: &'a Zone) -> Option<ShortSearch<'a>> {
        let depth = name.iter().len().checked_sub(zone.name().iter().len() + 2).filter(|depth| *depth > 0)?;
        let mut labels = name.iter().skip(depth);
        let namespace = labels.next()?;
        let is_short = labels.next()?.eq_ignore_ascii_case(self.label.as_bytes()) && zone.contains(name);
        is_short.then(|| ShortSearch { typed: name.iter().take(depth).collect(), namespace, zone, nodes: &self.nodes })
    }
}

/// One pod's search for one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShortSearch<'a> {
    /// The zone that the pod searches.
    pub zone: &'a Zone,
    /// The labels of the name as the pod typed it.
    typed: Vec<&'a [u8]>,
    namespace: &'a [u8],
    nodes: &'a [WorkspaceName],
}

impl ShortSearch<'_> {
    /// The name as the pod typed it.
    pub fn typed(&self) -> Name {
        Name::from_labels(self.typed.iter().copied()).unwrap_or_default()
    }

    /// The names that the pod's resolver would try, in order. `None` stands for one that is too long.
    pub fn steps(&self) -> impl Iterator<Item = Option<WorkspaceName>> {
        let under = |more: &[&[u8]], domain: &Name| {
            let labels = self.typed.iter().chain(more).copied().chain(domain.iter());
            Some(WorkspaceName::new(&Name::from_labels(labels).ok()?))
        };
        let in_zone = (0..3).map(move |skipped| under(&[self.namespace, b"svc"][skipped..], self.zone.name()));
        let on_nodes = self.nodes.iter().map(move |domain| under(&[], domain));
        in_zone.chain(on_nodes).chain(std::iter::once_with(move || under(&[], &Name::root())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_below_a_namespace_and_the_paths_own_label_has_steps() {
        let zone = "z".parse().unwrap();
        let path = SearchPath::new("short-1".into(), &["no_de".into()]).unwrap();
        let steps = |text: &str| {
            let name = Name::from_ascii(text).unwrap();
            Some(String::from_iter(path.search(&name, &zone)?.steps().map(|step| format!("{} ", step.unwrap()))))
        };
        assert_eq!(steps("a.B.shop.Short-1.z.").unwrap(), "a.b.shop.svc.z. a.b.svc.z. a.b.z. a.b.no_de. a.b. ");
        for other in ["shop.short-1.z.", "a.shop.short-1.y.", "a.shop.short-2.z.", "a.shop.svc.z.", "z.", "."] {
            assert_eq!(steps(other), None, "{other}");
        }
    }
}
