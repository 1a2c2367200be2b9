//! The mapping from a file or a mounted ConfigMap's folder, read again when notify reports a change.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::{Stream, stream};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::{Pairs, Reading, document};

/// The most bytes that a mapping may have, which is four times what a ConfigMap can hold.
const LARGEST: u64 = 4 << 20;
/// Editors and shells write a file in several steps. This lets them finish.
const SETTLE: Duration = Duration::from_millis(50);

pub(super) fn follow(path: &Path) -> anyhow::Result<impl Stream<Item = Reading> + use<>> {
    let path = std::path::absolute(path)?;
    let changed = Arc::new(Notify::new());
    changed.notify_one();
    let notify = changed.clone();
    // The default mask includes our own reads.
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(move |_| notify.notify_one(), config)?;
    let folder = path.parent().unwrap_or(&path);
    watcher.watch(folder, RecursiveMode::NonRecursive).with_context(|| format!("cannot watch {}", folder.display()))?;

    Ok(stream::unfold((path, watcher, changed), async |(path, mut watcher, changed)| {
        changed.notified().await;
        tokio::time::sleep(SETTLE).await;
        // Files are replaced by renaming, so folders are watched. A folder may itself have been replaced, or be gone.
        for folder in folders(&path) {
            let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
        let file = path.clone();
        let pairs = Box::new(move || read(&file).with_context(|| file.display().to_string()));
        Some((
            Reading { pairs, settings: None, own_namespaces: String::new(), callers: None },
            (path, watcher, changed),
        ))
    }))
}

/// The folders where a change may alter what `path` holds.
fn folders(path: &Path) -> Vec<PathBuf> {
    let places = [Some(path.to_owned()), path.canonicalize().ok()].into_iter().flatten();
    places
        .flat_map(|place| {
            place.ancestors().filter(|folder| folder.is_dir()).take(2).map(Path::to_owned).collect::<Vec<_>>()
        })
        .collect()
}

fn read(path: &Path) -> anyhow::Result<Pairs> {
    let mut budget = LARGEST;
    if !path.is_dir() {
        return document::parse(&read_text(path, &mut budget)?);
    }
    // The kubelet swaps `..data` in one step, so through it we see one whole version.
    let mounted = path.join("..data").canonicalize().ok();
    let mut pairs = Pairs::default();
    for file in fs::read_dir(mounted.as_deref().unwrap_or(path))? {
        let file = file?;
        let key = file.file_name().to_string_lossy().into_owned();
        if !key.starts_with('.') && file.path().is_file() {
            let value = read_text(&file.path(), &mut budget).with_context(|| format!("{key:?}"))?;
            pairs.push(&key, &value);
        }
    }
    ensure!(mounted.is_some() || pairs.len() > 0, "the folder is empty");
    Ok(pairs)
}

fn read_text(path: &Path, budget: &mut u64) -> anyhow::Result<String> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "not a regular file");
    let mut text = String::with_capacity(metadata.len().min(*budget + 1) as usize);
    let length = File::open(path)?.take(*budget + 1).read_to_string(&mut text)?;
    *budget = budget.checked_sub(length as u64).context("the mapping is larger than 4 MiB")?;
    text.drain(..length - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}
