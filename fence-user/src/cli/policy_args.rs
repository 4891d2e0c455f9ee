//! The flags that every command with a policy takes.

use std::path::PathBuf;

use fence_core::policy::{FileMode, Format, Request};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyArgs {
    /// Read rules from a policy file, in fence's format or another tool's
    #[arg(long = "policy", value_name = "FILE")]
    policy_files: Vec<PathBuf>,

    /// The format of --policy [default: detected from the content]
    #[arg(
        long,
        value_name = "NAME",
        requires = "policy_files",
        ignore_case = true
    )]
    policy_format: Option<Format>,

    /// Allow a built-in list of hosts; `fence presets` shows them
    #[arg(long = "preset", value_name = "NAME", value_delimiter = ',')]
    presets: Vec<String>,

    /// Allow a name: example.com, '*.example.com:443', 'ci-*.example.com', localhost:5432, time.example.com:123/udp
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,

    /// Refuse a name or an address, even if another rule allows it
    #[arg(long, value_name = "RULE")]
    deny: Vec<String>,

    /// Allow an address or a network: 10.1.2.3:5432, 10.0.0.0/8, '[2001:db8::/32]:443'
    #[arg(long = "allow-address", value_name = "RULE")]
    allow_addresses: Vec<String>,

    /// Accept inbound connections from the network on a port: 8080, 8000-8100, 5353/udp
    #[arg(long, value_name = "PORT[/udp]", value_delimiter = ',')]
    listen: Vec<String>,

    /// Allow one of the host's Unix sockets; @NAME for an abstract one
    #[arg(long = "allow-socket", value_name = "PATH")]
    allow_sockets: Vec<String>,

    /// Where the command may write [default: workspace]
    #[arg(long, value_name = "MODE")]
    files: Option<FileMode>,

    /// Let the command write in a path, or in the matches of a .gitignore pattern
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,

    /// Make a path read-only, or the matches of a pattern
    #[arg(long, value_name = "PATH")]
    read_only: Vec<String>,

    /// Hide a path, or the matches of a pattern: ~/.aws, '**/.env*'
    #[arg(long, value_name = "PATH")]
    hide: Vec<String>,

    /// Keep environment variables from the command: GITHUB_TOKEN, 'AWS_*'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    hide_env: Vec<String>,

    /// Show the command a credential file whose service is off the list: ~/.aws, ~/.ssh/id_ed25519
    #[arg(long, value_name = "PATH")]
    reveal: Vec<String>,

    /// Give the command a credential variable whose service is off the list: NPM_TOKEN, 'AWS_*'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pass_env: Vec<String>,

    /// Keep a key outside the job, and add it to the job's requests: ANTHROPIC_API_KEY, '{ env: MY_KEY, url: "https://api.example.com", url_env: MY_URL }'
    #[arg(long = "secret", value_name = "NAME|{…}")]
    secrets: Vec<String>,

    /// Let the job fetch one repository, push to some branches or open pull requests: origin, '{ url: origin, push: ["agent/*"], pull_requests: true }'
    #[arg(long = "repo", value_name = "URL|REMOTE|{…}")]
    repos: Vec<String>,

    /// Refuse direct connections, and give the command a local HTTP and SOCKS5 proxy
    #[arg(long)]
    proxy: bool,

    /// Let the command start sandboxes of its own
    #[arg(long)]
    nested: bool,
}

impl PolicyArgs {
    pub fn into_request(self) -> Request {
        Request {
            scope: Default::default(),
            policy_files: self.policy_files.into_iter().map(Into::into).collect(),
            format: self.policy_format,
            presets: self.presets,
            allow: self.allow,
            deny: self.deny,
            allow_addresses: self.allow_addresses,
            listen: self.listen,
            allow_sockets: self.allow_sockets,
            file_mode: self.files,
            default_file_mode: FileMode::default(),
            write: self.write,
            read_only: self.read_only,
            hide: self.hide,
            reveal: self.reveal,
            hide_env: self.hide_env,
            pass_env: self.pass_env,
            secrets: self.secrets,
            repos: self.repos,
            proxy: self.proxy,
            nested: self.nested,
            audit: false,
        }
    }
}
