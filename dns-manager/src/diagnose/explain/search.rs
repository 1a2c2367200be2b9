//! The names that a pod's resolver would try.

use dns_mapping::WorkspaceName;

/// In order, as a stub resolver with `ndots:5` has them.
pub(super) fn path(name: &str, searches: &[String]) -> anyhow::Result<Vec<WorkspaceName>> {
    let absolute = name.parse()?;
    if name.ends_with('.') {
        return Ok(vec![absolute]);
    }
    let mut names: Vec<_> = searches.iter().filter_map(|domain| format!("{name}.{domain}").parse().ok()).collect();
    names.insert(if name.matches('.').count() >= 5 { 0 } else { names.len() }, absolute);
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_path_is_a_stub_resolvers() {
        let tried =
            |name| Vec::from_iter(path(name, &["x".into(), "y".into()]).unwrap().iter().map(ToString::to_string));
        assert_eq!(tried("Web"), ["web.x.", "web.y.", "web."]);
        assert_eq!(tried("web.z."), ["web.z."]);
        assert_eq!(tried("a.b.c.d.e.f"), ["a.b.c.d.e.f.", "a.b.c.d.e.f.x.", "a.b.c.d.e.f.y."]);
    }
}
