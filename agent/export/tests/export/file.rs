//! `--out`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use overhear_export::{Exporter, Settings, read_spans};
use overhear_model::hash::HashKey;
use overhear_model::limits::Limits;
use overhear_model::span::Span;

use crate::fixtures::*;

fn to(path: &Path) -> Settings {
    Settings { out: Some(path.to_owned()), ..Settings::default() }
}

/// Zero stands for a damaged line.
fn ids(path: impl AsRef<Path>) -> Vec<u64> {
    read_spans(&fs::read(path).unwrap()[..]).map(|span| span.map_or(0, |span| span.context.span.0)).collect()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn it_appends_after_a_torn_line_and_keeps_the_file_private() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("spans.jsonl");
    export_all(&to(&path), [call(1)]);
    assert_eq!(mode(&path), 0o600);

    fs::write(&path, fs::read_to_string(&path).unwrap() + "{\"resourceSp").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    export_all(&to(&path), [call(2)]);
    assert_eq!((ids(&path), mode(&path)), (vec![1, 0, 2], 0o600));
}

#[test]
fn a_file_of_another_kind_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("agent.py");
    fs::write(&path, "import openai\n").unwrap();
    let error =
        Exporter::start(&to(&path), HashKey([0; 32]), Limits::default(), Arc::default()).err().unwrap();
    assert!(error.to_string().contains("is not a span file"), "{error}");
    assert_eq!(fs::read_to_string(&path).unwrap(), "import openai\n");
}

#[test]
fn each_service_has_its_own_resource() {
    let spans = ["a", "b", "a", ""]
        .into_iter()
        .zip(1..)
        .map(|(name, id)| Span { process: process(name), ..call(id) });
    let file = written(Settings::default(), spans);
    let mut found: Vec<_> =
        read(&file).iter().map(|span| (span.context.span.0, span.process.service.name.clone())).collect();
    found.sort();
    assert_eq!(found, [(1, "a".into()), (2, "b".into()), (3, "a".into()), (4, String::new())]);
    assert!(file.contains("unknown_service"));
}

#[test]
fn rotation_deletes_only_when_asked() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("spans.jsonl");
    let numbered = |n: u32| dir.path().join(format!("spans.jsonl.{n}"));
    let small = Settings { out_max_size: 100, ..to(&path) };
    (1..=4).for_each(|id| export_all(&small, [call(id)]));
    assert_eq!([ids(numbered(1)), ids(numbered(2)), ids(numbered(3)), ids(&path)], [[1], [2], [3], [4]]);

    export_all(&Settings { out_keep: Some(2), ..small }, [call(5)]);
    assert_eq!([ids(numbered(3)), ids(numbered(4)), ids(&path)], [[3], [4], [5]]);
    assert_eq!((fs::read_dir(&dir).unwrap().count(), mode(&path)), (3, 0o600));
}

#[test]
fn a_file_that_is_moved_away_is_made_again() {
    let dir = tempfile::tempdir().unwrap();
    let (path, moved) = (dir.path().join("spans.jsonl"), dir.path().join("moved"));
    let exporter = start(&to(&path));
    exporter.export(call(1));
    wait_until(|| ids(&path) == [1]);
    fs::rename(&path, &moved).unwrap();
    exporter.export(call(2));
    exporter.shutdown(PATIENCE).unwrap();
    assert_eq!([ids(moved), ids(path)], [[1], [2]]);
}

#[test]
fn two_writers_share_a_rotating_file() {
    let dir = tempfile::tempdir().unwrap();
    let settings = &Settings { out_max_size: 300_000, ..to(&dir.path().join("spans.jsonl")) };
    std::thread::scope(|scope| {
        scope.spawn(|| export_all(settings, (1..=1000).map(call)));
        scope.spawn(|| export_all(settings, (1001..=2000).map(call)));
    });
    let mut all: Vec<_> = fs::read_dir(&dir).unwrap().flat_map(|entry| ids(entry.unwrap().path())).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(1..=2000));
}

#[test]
fn what_a_full_disk_did_not_take_is_reported() {
    let exporter = start(&to(Path::new("/dev/full")));
    (1..=3).for_each(|id| exporter.export(call(id)));
    let error = exporter.shutdown(PATIENCE).unwrap_err().to_string();
    assert!(error.contains("3 records did not reach the --out file (No space left"), "{error}");
}
