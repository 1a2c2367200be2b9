//! One pass over one object: reads it and its copy, and carries out the next step.

use std::borrow::Cow;

use daemon::{event::Event, process::one_line, queue::Next};
use dns_gate::Shut;
use kube::api::DynamicObject;

use super::{Syncer, claim, error::Error, objects::Objects, pod, tokens::Tokens};
use crate::{
    kind::Kind,
    lifecycle::{self, Deletion, Step},
    limits, names, references,
    secret_use::Need,
    skim::Detail,
    status,
    translate::{self, Context, Translation, Wanted, links::Links},
    update,
};

pub(super) struct Pass<'a> {
    pub(super) objects: Objects<'a>,
    /// Whether the object should be on the host. Only a Secret may not.
    pub(super) need: Need,
}

impl Pass<'_> {
    pub(super) async fn run(&self) -> Result<Next, Error> {
        let objects = &self.objects;
        let Objects { syncer, key, .. } = objects;
        let ((mut source, copy), mut tokens) = futures::try_join!(objects.read(), Tokens::read(objects))?;
        // This comes after the reads, so that what they found cannot be another workspace's.
        syncer.confirm_workspace().await.map_err(|error| Error::Request("confirm the workspace", error))?;
        self.note(source.as_ref(), copy.as_ref());
        // Until it is known whether a Secret is used, a copy is kept up to date and none is made.
        if self.need == Need::Unneeded || (self.need == Need::Unknown && copy.is_none()) {
            source = None;
        }

        let step = lifecycle::next(key.kind, source.as_ref(), copy.as_ref());
        if source.is_some() && !matches!(step, Step::Copy(_)) {
            // This pass leaves a Secret without an up-to-date copy, as when a namesake's is in the way.
            syncer.watches.secrets.lock().unsettle(key);
        }
        syncer.metrics.set_orphaned(key, matches!(step, Step::Keep(_)));
        let to_copy = if let Step::Copy(source) = step { Some(source) } else { None };
        tokens.remove_unless_for(copy.as_ref(), to_copy).await?;
        match step {
            Step::Rest => {}
            Step::Remove(copy) => objects.remove(copy, None).await?,
            Step::Release(source) if key.kind == Kind::Pod => pod::release(objects, source).await?,
            Step::Release(source) => objects.let_go(source).await?,
            Step::Stop { source, copy } => {
                match lifecycle::deletion(source, copy) {
                    Deletion::Underway => {}
                    Deletion::WithItsOwnGrace => objects.remove(copy, None).await?,
                    Deletion::Within { seconds } => objects.remove(copy, Some(seconds)).await?,
                }
                objects.report(source, copy).await?;
            }
            Step::Evict(source) => pod::evict(objects, source).await?,
            Step::Keep(copy) => return Ok(claim::keep(objects, copy).await),
            Step::WarnOfLoss(source) => claim::warn_of_loss(objects, source).await,
            Step::Lose(source) => claim::lose(objects, source).await?,
            Step::Copy(source) | Step::TakeOver { source, .. } if objects.detail == Detail::Outline => {
                objects.record(source, Event::warning("NotSynced", limits::TOO_LARGE)).await;
            }
            Step::TakeOver { source, copy } => claim::take_over(objects, source, copy).await?,
            Step::Copy(source) => {
                let result = self.copy(source, copy.as_ref(), &tokens).await;
                if let Some(error) = result.as_ref().err().filter(|error| error.is_refusal()) {
                    objects.record(source, Event::warning(error.reason(), one_line(error))).await;
                }
                return if self.need == Need::Unknown { result.and(Ok(Next::Retry)) } else { result };
            }
        }
        Ok(Next::Idle)
    }

    /// Tells the watches what was read, and which Secrets a Pod uses.
    fn note(&self, source: Option<&DynamicObject>, copy: Option<&DynamicObject>) {
        let Objects { syncer, key, detail, .. } = &self.objects;
        syncer.watches.track(key, source.is_some(), copy.is_some_and(lifecycle::is_scheduled));
        // An outline does not show which Secrets a running copy uses, so what was known of them stands.
        if key.kind != Kind::Pod || (*detail == Detail::Outline && copy.is_some()) {
            return;
        }
        let user = source.filter(|pod| copy.is_some() || limits::check_pod(pod).is_ok());
        syncer.watches.use_secrets(key, user.map(|pod| references::secrets(key, pod)).unwrap_or_default());
    }

    async fn copy(
        &self,
        source: &DynamicObject,
        copy: Option<&DynamicObject>,
        tokens: &Tokens<'_>,
    ) -> Result<Next, Error> {
        let objects = &self.objects;
        let kind = objects.key.kind;
        let is_new_pod = kind == Kind::Pod && copy.is_none();
        let excess = self.excess(source, is_new_pod);
        if is_new_pod && excess.is_none() && !pod::has_its_claims(objects, source).await? {
            return Ok(Next::Retry);
        }
        let mut source = Cow::Borrowed(source);
        match kind {
            Kind::Pod => pod::bind(objects, &mut source).await?,
            Kind::Claim => claim::complete(objects, &mut source, copy).await?,
            _ => {}
        }
        if let Some(excess) = excess {
            objects.record(&source, Event::warning("NotSynced", excess)).await;
            return Ok(Next::Idle);
        }
        let links = if is_new_pod { pod::links(objects, &source).await? } else { Links::default() };
        let translation = self.translate(&source, copy, &links);
        self.write(source, copy, translation, tokens).await
    }

    /// The limit that the object is past, in words for the tenant.
    fn excess(&self, source: &DynamicObject, is_new_pod: bool) -> Option<String> {
        if is_new_pod && let Err(excess) = limits::check_pod(source) {
            return Some(excess);
        }
        limits::check_selectors(source, self.objects.syncer.watches.namespaces().len()).err()
    }

    /// Creates, updates, replaces or removes the copy, so that it is what the translation wants.
    async fn write(
        &self,
        source: Cow<'_, DynamicObject>,
        copy: Option<&DynamicObject>,
        translation: Translation,
        tokens: &Tokens<'_>,
    ) -> Result<Next, Error> {
        let objects = &self.objects;
        let kind = objects.key.kind;
        for event in translation.events {
            objects.record(&source, event).await;
        }
        match (translation.wanted, copy) {
            (Wanted::Copy(wanted), None) if limits::is_too_heavy(&wanted) => {
                objects.record(&source, Event::warning("NotSynced", limits::TOO_LARGE)).await;
            }
            (Wanted::Copy(wanted), None) if kind == Kind::Pod => {
                return pod::create(objects, source, *wanted, tokens, &translation.tokens).await;
            }
            (Wanted::Copy(wanted), None) => objects.create(&source, &wanted).await?,
            (Wanted::Copy(wanted), Some(copy)) if update::needs_replacing(kind, copy, &wanted) => {
                if kind == Kind::Pod {
                    objects.write_status(&source, &status::uncopied(&source)).await?;
                }
                objects.remove(copy, None).await?;
            }
            (Wanted::Copy(wanted), Some(copy)) => {
                // None waits on another: one side may be refusing its write for good.
                let (updated, reported, renewed) = futures::join!(
                    objects.update(copy, &wanted),
                    objects.report(&source, copy),
                    tokens.renew_for(&source, copy, &translation.tokens),
                );
                return updated.and(reported).and(renewed);
            }
            // A claim's copy goes only with a claim that is being deleted.
            (Wanted::NoCopy, Some(copy)) if kind != Kind::Claim => objects.remove(copy, None).await?,
            (Wanted::NoCopy | Wanted::Undecided, _) => {}
        }
        Ok(Next::Idle)
    }

    fn translate(&self, source: &DynamicObject, copy: Option<&DynamicObject>, links: &Links) -> Translation {
        let Syncer { target, gate, watches, has_api, kept_labels, .. } = self.objects.syncer;
        // A policy could widen isolation, so it waits until the manager has said whether there is any.
        let dns = gate.resource().ok().filter(|dns| dns.ready().err() != Some(Shut::Unobserved));
        // A running pod's affinity and downward API go on naming the keys that it started with.
        let started_with = copy.into_iter().flat_map(|copy| names::plain_label_keys(&copy.metadata));
        let context = Context {
            target,
            namespaces: &watches.namespaces(),
            isolated: dns.map(|dns| dns.is_isolated()),
            has_api: *has_api,
            has_copy: copy.is_some(),
            kept_labels: &Vec::from_iter(kept_labels.iter().map(String::as_str).chain(started_with)),
            links,
        };
        translate::translate(self.objects.key, source, &context)
    }
}
