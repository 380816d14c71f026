//! `overhear watch`: the daemon.

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use overhear_kube::{Pods, Rule, Watch, Wider};
use overhear_probe::{Capture, CgroupRule, Scope, privileges};
use overhear_view::Mode;
use tracing::{debug, info, warn};

use crate::pipeline::{self, Pipeline, Purpose};
use crate::signals::{self, Signals};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    kube: overhear_kube::Settings,
    #[command(flatten)]
    pipeline: pipeline::Settings,
    #[command(flatten)]
    capture: overhear_probe::Settings,
}

pub fn main(Args { mut scope, kube, pipeline: settings, capture }: Args) -> Result<ExitCode> {
    ensure!(
        !scope.is_empty() || kube.has_scope(),
        "watch needs a scope: give --pid, --cgroup, --container, --exe, --namespace, --selector, \
         --all-namespaces or --all"
    );
    // Rules would turn a scope of pids into one that probes files for every process.
    let is_ruled = kube.has_scope() || scope.all || !scope.cgroups.is_empty() || !scope.containers.is_empty();
    let pods = kube.is_on().then(|| Pods::new(kube, wider(&scope)));
    scope.rules = pods.as_ref().filter(|_| is_ruled).map(rules);
    let mut sent = scope.rules.clone();

    let starting = Capture::watch(&capture, scope, settings.limits.into())?;
    let signals = Signals::catch(signals::STOP)?;
    let user = settings.become_owner()?;
    privileges::drop_all().context("cannot drop privileges")?;

    let watch = pods.as_ref().map(Watch::start).transpose()?;
    let interrupts = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for source in watch.iter().map(AsFd::as_fd).chain([signals.as_fd()]) {
        interrupts.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
    }
    let mut pipeline = Pipeline::start(&settings, Purpose { mode: Mode::Live, one_trace: None, user })?;
    pipeline.naming.pods = pods;
    let mut capture = starting.ready(pipeline.health.clone())?;

    let mut is_ready = false;
    let outcome = loop {
        if let (Some(watch), Some(pods)) = (&watch, &mut pipeline.naming.pods)
            && pods.update(watch.updates(), Instant::now())
        {
            let current = rules(pods);
            debug!("pods changed; {} in scope", current.iter().filter(|rule| rule.allow).count());
            if let Some(sent) = sent.as_mut().filter(|sent| **sent != current) {
                sent.clone_from(&current);
                capture.set_rules(current);
            }
        }
        if !is_ready && pipeline.naming.pods.as_ref().is_none_or(Pods::is_listed) {
            is_ready = true;
            capture.settle()?;
            pipeline.exporter.set_ready();
            info!("watching");
        }
        capture.turn(interrupts.0.as_fd(), &mut pipeline);
        match capture.is_live() {
            Ok(true) if signals.take().is_none() => {}
            Ok(true) => break Ok(()),
            Ok(false) => {
                info!("every process in scope has ended");
                break Ok(());
            }
            Err(error) => break Err(error),
        }
    };
    capture.finish(&mut pipeline);
    // Export losses were counted as they happened, and a daemon that was told to stop has not failed.
    if let Err(trouble) = pipeline.finish() {
        warn!("{trouble:#}");
    }
    outcome?;
    Ok(ExitCode::SUCCESS)
}

fn wider(scope: &Scope) -> Wider {
    match (scope.all, scope.is_empty()) {
        (true, _) => Wider::All,
        (_, true) => Wider::Nothing,
        _ => Wider::Some,
    }
}

fn rules(pods: &Pods) -> Vec<CgroupRule> {
    pods.rules().into_iter().map(|Rule { fragment, allow }| CgroupRule { fragment, allow }).collect()
}
