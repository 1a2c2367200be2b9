//! Pod copies that carry a tenant's labels only under their own keys, as format version 1 has them.
//!
//! They get the moved keys too before any selector is rewritten, so that no Service or policy loses sight of them.

use daemon::{list, process::one_line};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta},
};
use tracing::warn;

use crate::{
    kind::Kind,
    names,
    skim::{self, Allowance, Metadata, Remote, shape},
    sync::Syncer,
};

pub(crate) async fn relabel(syncer: &Syncer) -> kube::Result<()> {
    let namespace = &syncer.target.host_namespace;
    let ours = ListParams::default().labels(&format!("{}={}", names::SYNCED_FROM, syncer.target.workspace));
    let all = Api::namespaced_with(skim::client(&syncer.host, &shape::LABEL_KEYS), namespace, &Kind::Pod.resource());
    let if_old = |copy: Metadata| may_lack_moved_keys(&copy.metadata).then(|| copy.name_any());
    for copy in list::filter_map(&all, ours, if_old).await? {
        let allowance = Allowance::default();
        let pods = Remote::new(&syncer.host, Kind::Pod, namespace, &allowance);
        let replace = async {
            let mut pod = pods.get(&copy).await?;
            match add_moved_keys(&mut pod.metadata) {
                Some(()) => pods.replace(&pod).await,
                None => Ok(()),
            }
        };
        match replace.await {
            // One pod that the host will not have changed must not hold up the others.
            Err(error) if is_lasting(&error) => warn!(copy, error = one_line(&error), "cannot relabel a copy"),
            replaced => replaced?,
        }
    }
    Ok(())
}

fn is_lasting(error: &kube::Error) -> bool {
    skim::is_too_large(error)
        || matches!(error, kube::Error::Api(status) if [400, 403, 404, 422].contains(&status.code))
}

/// It goes by the list of the keys that were written. A list too long to have been read could say anything.
fn may_lack_moved_keys(copy: &ObjectMeta) -> bool {
    let Some(written) = copy.annotations.as_ref().and_then(|all| all.get(names::LABEL_KEYS)) else { return true };
    names::plain_label_keys(copy).any(|key| !written.contains(&names::pod_label(key)))
}

/// `None` if it lacks none.
fn add_moved_keys(copy: &mut ObjectMeta) -> Option<()> {
    let labels = copy.labels.as_ref()?;
    let moved = names::plain_label_keys(copy).filter_map(|key| Some((names::pod_label(key), labels.get(key)?.clone())));
    let missing = Vec::from_iter(moved.filter(|(key, _)| !labels.contains_key(key)));
    if missing.is_empty() {
        return None;
    }
    let written = copy.annotations.as_mut()?.get_mut(names::LABEL_KEYS)?;
    written.extend(missing.iter().flat_map(|(key, _)| [",", key]));
    copy.labels.as_mut().map(|labels| labels.extend(missing))
}
