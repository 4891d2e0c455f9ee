//! The action with a `run` input: one script under `fence run`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

use super::inputs::{InputFiles, Inputs, flag, other_variables, policy_flags};
use super::step_file::{StepFile, parse};

pub struct Script {
    /// The arguments of `fence run`.
    pub arguments: Vec<OsString>,
    pub receipt: PathBuf,
    /// The file that the script gets as `GITHUB_OUTPUT`. If it could write to the step's, it could
    /// replace the receipt's path there.
    script_outputs: File,
    outputs: StepFile,
}

impl Script {
    /// Gives this process the script's environment and directory. The script cannot change `directory`
    /// or the `protected` paths, which the action's post step runs from.
    pub fn prepare(
        script: &str,
        inputs: &Inputs,
        input_files: &InputFiles,
        directory: &Path,
        protected: Vec<PathBuf>,
    ) -> Result<Self> {
        let receipt = directory.join("receipt.json");
        let events = directory.join("events.jsonl");
        let mut outputs = StepFile::open("GITHUB_OUTPUT")?;
        let mut arguments = policy_flags(input_files, directory)?;
        outputs.set("receipt", receipt.display())?;
        outputs.set("events", events.display())?;
        arguments.extend([flag("--receipt", &receipt), flag("--events", events)]);
        if inputs.fail_on_deny {
            arguments.push("--fail-on-deny".into());
        }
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

        let script_outputs_path = directory.with_added_extension("output");
        let script_outputs = File::create_new(&script_outputs_path)?;
        let variables =
            other_variables().chain([("GITHUB_OUTPUT".into(), script_outputs_path.into())]);
        fence_sys::process::set_environment(Vec::from_iter(variables))?;
        let start = &inputs.working_directory;
        env::set_current_dir(Path::new(".").join(start))
            .with_context(|| format!("cannot enter the working-directory {start:?}"))?;
        Ok(Self {
            arguments,
            receipt,
            script_outputs,
            outputs,
        })
    }

    /// Passes on what the script wrote to `GITHUB_OUTPUT`.
    pub fn finish(mut self) -> Result<()> {
        let text = io::read_to_string(self.script_outputs)
            .context("cannot read the script's GITHUB_OUTPUT")?;
        let values = parse(&text).context("in the script's GITHUB_OUTPUT")?;
        self.outputs.set("outputs", serde_json::to_string(&values)?)
    }
}
