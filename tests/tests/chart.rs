//! The Helm chart, as far as it can be checked without a cluster.

mod helm;

use std::fs;
use std::path::Path;
use std::process::Command;

use helm::helm;
use overhear_tests::*;

#[test]
fn the_plain_manifest_is_current() -> Result<()> {
    let helm = helm("template", &[])?;
    let programs = Path::new(helm.get_program()).parent().context("no folder")?;
    let deploy = project_dir().join("deploy");
    let rendered =
        Command::new(deploy.join("render")).env("PATH", format!("{}:/usr/bin", programs.display())).read()?;
    assert!(
        rendered == fs::read_to_string(deploy.join("overhear.yaml"))?,
        "run deploy/render >deploy/overhear.yaml"
    );
    assert!(
        rendered.contains(concat!("overhear:", env!("CARGO_PKG_VERSION"))),
        "Chart.yaml has another version"
    );
    assert!(!rendered.contains("kind: Secret"), "a published key would be no secret");
    Ok(())
}

#[test]
fn the_chart_takes_exactly_one_clear_scope() -> Result<()> {
    for (values, reason) in [
        (&[][..], "choose a scope"),
        (&["scope.all=true", "scope.namespaces={a}"], "choose one scope"),
        (&["scope.selector=a", "scope.namespace=a"], "'namespace' not allowed"),
        (&["scope.selector=a", "content.namespace=a"], "'namespace' not allowed"),
    ] {
        let error = helm("template", values)?.read().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    Ok(())
}

#[test]
fn every_flag_that_the_chart_gives_exists() -> Result<()> {
    let help = overhear().args(["watch", "--help"]).read()?;
    let rest = "content.namespaces={a},content.selector=a,podLabelKeys={a},otlp.endpoint=http://a";
    for scope in ["scope.namespaces={a},scope.selector=a", "scope.allNamespaces=true", "scope.all=true"] {
        let rendered = helm("template", &[scope, rest])?.read()?;
        let words = rendered.split([' ', '"', '=', '\n']);
        let flags: Vec<_> = words.filter(|word| word.starts_with("--") && *word != "---").collect();
        assert!(flags.len() >= 9, "{flags:?}");
        for flag in flags {
            assert!(help.split_whitespace().any(|word| word == flag), "{flag}");
        }
    }
    Ok(())
}
