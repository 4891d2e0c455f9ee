//! The action with a `run` input: one script under `fence run`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

use super::inputs::{Inputs, flag, other_variables};
use super::step_files::{StepFile, parse};

pub struct Script {
    /// The arguments of `fence run`.
    pub arguments: Vec<OsString>,
    pub receipt: PathBuf,
    /// What the script has as `GITHUB_OUTPUT`. With the step's own, it could change the receipt's path.
    own_outputs: File,
    outputs: StepFile,
}

impl Script {
    /// Gives this process the script's environment and directory. The script cannot change `directory`
    /// or the `protected` paths, which the action's post step runs from.
    pub fn prepare(
        script: &str,
        inputs: &Inputs,
        directory: &Path,
        protected: Vec<PathBuf>,
    ) -> Result<Self> {
        let (receipt, events) = (
            directory.join("receipt.json"),
            directory.join("events.jsonl"),
        );
        let mut outputs = StepFile::open("GITHUB_OUTPUT")?;
        let mut arguments = inputs.policy_flags(directory)?;
        outputs.set("receipt", receipt.display())?;
        outputs.set("events", events.display())?;
        arguments.extend([flag("--receipt", &receipt), flag("--events", events)]);
        arguments.extend(inputs.fail_on_deny.then(|| "--fail-on-deny".into()));
        let step_files = ["GITHUB_OUTPUT", "GITHUB_STATE"]
            .into_iter()
            .filter_map(env::var_os);
        let read_only = step_files.chain(protected.into_iter().map(Into::into));
        arguments.extend(
            read_only
                .chain([directory.into()])
                .map(|path| flag("--read-only", path)),
        );

        // From a file, as a `run:` step has it, so that secrets in the script stay out of the receipt.
        let file = directory.join("step.sh");
        fs::write(&file, format!("{script}\n"))?;
        arguments
            .extend(["--", "bash", "--noprofile", "--norc", "-eo", "pipefail"].map(Into::into));
        arguments.push(file.into());

        let own_path = directory.with_added_extension("output");
        let own_outputs = File::create_new(&own_path)?;
        let variables = other_variables().chain([("GITHUB_OUTPUT".into(), own_path.into())]);
        fence_sys::process::set_environment(Vec::from_iter(variables))?;
        env::set_current_dir(Path::new(".").join(&inputs.working_directory)).with_context(
            || {
                format!(
                    "cannot enter the working-directory {:?}",
                    inputs.working_directory
                )
            },
        )?;
        Ok(Self {
            arguments,
            receipt,
            own_outputs,
            outputs,
        })
    }

    /// Passes on what the script wrote to `GITHUB_OUTPUT`.
    pub fn finish(mut self) -> Result<()> {
        let text = io::read_to_string(self.own_outputs)
            .context("cannot read the script's GITHUB_OUTPUT")?;
        let values = parse(&text).context("in the script's GITHUB_OUTPUT")?;
        self.outputs.set("outputs", serde_json::to_string(&values)?)
    }
}
