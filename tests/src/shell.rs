//! Running programs.

use std::{
    cell::Cell,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use serde_json::Value;

/// kubectl and helm end too soon to gain by more threads or by collecting garbage, and start faster without.
const QUICK_START: [(&str, &str); 2] = [("GOMAXPROCS", "1"), ("GOGC", "1000")];

/// What a program did.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code.
    pub code: i32,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

impl Ran {
    /// Its trimmed output. It must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.code == 0, "exit code {}: {}{}", self.code, self.err, self.out);
        self.out.trim().to_owned()
    }

    /// Asserts that it failed, and said `cause`.
    #[track_caller]
    pub fn refused(self, cause: &str) {
        assert!(
            self.code != 0 && (self.err.contains(cause) || self.out.contains(cause)),
            "expected {cause:?}: {self:?}"
        );
    }
}

/// A program in the background. Dropping it kills it.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

thread_local! {
    static USES_HELM_3: Cell<bool> = const { Cell::new(false) };
}

/// Runs a test in which `helm` is Helm 3, and not 4.
pub fn with_helm_3(test: impl FnOnce()) {
    USES_HELM_3.set(true);
    assert!(sh("helm version --short").ok().starts_with("v3."));
    test();
    USES_HELM_3.set(false);
}

/// Runs these tests of the calling module a second time, through [`with_helm_3`].
#[macro_export]
macro_rules! also_with_helm_3 {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        mod helm_3 {
            $(#[test]
            $(#[$attribute])*
            fn $test() {
                $crate::with_helm_3(super::$test);
            })*
        }
    };
}

fn search_path() -> String {
    let path = setting("PATH");
    if USES_HELM_3.get() { format!("{}/bin/helm3:{path}", setting("WORKSPACE_DNS_CACHE")) } else { path }
}

/// Runs a program with `input` on its standard input.
pub fn run<'a>(words: impl IntoIterator<Item = &'a str>, input: &str) -> Ran {
    let mut words = words.into_iter();
    let program = words.next().unwrap();
    let child = Command::new(program)
        .args(words)
        .env("PATH", search_path())
        .envs(if matches!(program, "kubectl" | "helm") { QUICK_START.to_vec() } else { Vec::new() })
        .current_dir(repository())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

/// Runs a command line that is split at spaces, with no shell.
pub fn sh(line: &str) -> Ran {
    run(line.split_whitespace(), "")
}

/// A file with this content, which is deleted when it is dropped.
pub fn file_with(content: &Value) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content.to_string()).unwrap();
    file
}

/// The checkout's root, which is also where programs run.
pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The shell blocks that a page of the manual marks as tested.
pub fn tested_blocks(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    text.split("<!-- tested -->\n```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// A variable that the launcher sets.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through `make test` or `make bench`"))
}

/// The path of one of the programs under test.
pub fn program_path(name: &str) -> String {
    format!("{}/{name}", setting("PROGRAMS"))
}

/// Runs `tests/cluster/cluster`.
pub fn cluster(line: &str) -> String {
    sh(&format!("tests/cluster/cluster {line}")).ok()
}
