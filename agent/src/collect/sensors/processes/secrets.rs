//! Masks what looks like a secret in a whole command line, for `serve --arguments`. In doubt it masks.

const MASK: &str = "***";

/// How the name of a secret's option, variable or field ends. `--max-tokens` and `--tokenizer` do not.
const SECRET_ENDINGS: [&str; 16] = [
    "password",
    "passwd",
    "pass",
    "pas",
    "passcode",
    "passphrase",
    "pwd",
    "pw",
    "psk",
    "secret",
    "token",
    "key",
    "auth",
    "authorization",
    "credentials",
    "cookie",
];

/// Words that make a secret's name wherever they stand, as in `--secret-id` or `X-Amz-Signature`.
const SECRET_WORDS: [&str; 8] = ["password", "passwd", "secret", "credential", "signature", "sig", "apikey", "jwt"];

/// How well-known services' tokens start.
const TOKEN_PREFIXES: [&str; 11] =
    ["hf_", "sk-", "ghp_", "gho_", "github_pat_", "glpat-", "xoxb-", "nvapi-", "tskey-", "AKIA", "eyJ"];

/// Words that announce a secret without a dash or a sign, as in `nmcli device wifi connect NET password X`.
const ANNOUNCING_WORDS: [&str; 6] = ["password", "passphrase", "psk", "token", "bearer", "basic"];

/// Programs that read a password from a pipe, as in `echo X | sudo -S`.
const PIPE_READERS: [&str; 6] = ["sudo", "su", "passwd", "chpasswd", "cryptsetup", "login"];

/// Programs whose password follows a one-letter option.
const SHORT_OPTIONS: [(&str, &str); 12] = [
    ("ipmitool", "-P"),
    ("ldap", "-w"),
    ("7z", "-p"),
    ("zip", "-P"),
    ("unzip", "-P"),
    ("sshpass", "-p"),
    ("mysql", "-p"),
    ("mariadb", "-p"),
    ("login", "-p"),
    ("mongo", "-p"),
    ("mosquitto_", "-P"),
    ("redis-cli", "-a"),
];

/// The arguments as one line.
pub(super) fn masked(arguments: &[&str]) -> String {
    let mut scanner = Scanner::default();
    let masked: Vec<_> = arguments.iter().map(|argument| scanner.argument(&mask_urls(&mask_piped(argument)))).collect();
    masked.join(" ")
}

fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let stem = name.trim_end_matches(|character: char| !character.is_ascii_alphabetic());
    SECRET_ENDINGS.iter().any(|ending| stem.ends_with(ending))
        || name.split(['_', '-', '.']).any(|word| SECRET_WORDS.contains(&word))
}

/// Masks what a shell command echoes into a program that reads a password.
fn mask_piped(argument: &str) -> String {
    let parts: Vec<_> = argument.split('|').collect();
    let masked = parts.iter().enumerate().map(|(index, &part)| {
        let reads_password = |next: &&str| next.split([' ', '/']).any(|word| PIPE_READERS.contains(&word));
        let echoed_from = ["echo ", "printf "].iter().filter_map(|verb| Some(part.find(verb)? + verb.len())).min();
        match echoed_from.filter(|_| parts[index + 1..].iter().any(reads_password)) {
            Some(at) => format!("{}{MASK} ", &part[..at]),
            None => part.to_owned(),
        }
    });
    masked.collect::<Vec<_>>().join("|")
}

/// Whether the option's value is `name:password`: curl's `-u` or `-U`, also behind other letters, and the long forms.
fn takes_login(option: &str) -> bool {
    let is_short = option.strip_prefix('-').is_some_and(|letters| letters.len() <= 5 && letters.ends_with(['u', 'U']));
    is_short || option.starts_with("--") && option.ends_with("user")
}

/// Masks each URL's user and password, and the path where that is a stream's key or a ticket's secret.
fn mask_urls(argument: &str) -> String {
    let mut parts = argument.split("://");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for mut rest in parts {
        let has_secret_path = ["rtmp", "rtmps", "tegralens"].iter().any(|scheme| masked.ends_with(scheme));
        masked += "://";
        // A password can hold any character, `@`, `/` and spaces too.
        let word = rest.split(char::is_whitespace).next().unwrap_or_default();
        let is_no_port =
            |(_, after): (&str, &str)| after.split('/').next().is_some_and(|port| port.parse::<u16>().is_err());
        if let Some(at) =
            word.rfind('@').or_else(|| rest.find('@').filter(|_| word.split_once(':').is_some_and(is_no_port)))
        {
            masked += MASK;
            rest = &rest[at..];
        }
        let (word, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        match word.split_once('/').filter(|_| has_secret_path) {
            Some((host, _)) => masked.extend([host, "/", MASK, after]),
            None => masked += rest,
        }
    }
    masked
}

/// Masks word by word, also within one argument, which may be a whole shell command.
#[derive(Default)]
struct Scanner {
    /// Whether the last word announced a secret.
    is_secret_next: bool,
    /// Whether the last word was an option that may be followed by `name:password`.
    is_user_next: bool,
    short_option: Option<&'static str>,
}

impl Scanner {
    fn argument(&mut self, argument: &str) -> String {
        if std::mem::take(&mut self.is_secret_next) && !argument.starts_with("--") {
            return MASK.to_owned();
        }
        let (mut masked, mut rest) = (String::new(), argument);
        while let Some(first) = rest.chars().next() {
            let name_bytes = rest.find(|character| !is_name_part(character)).unwrap_or(rest.len());
            if name_bytes == 0 {
                masked.push(first);
                rest = &rest[first.len_utf8()..];
                continue;
            }
            let (name, after) = rest.split_at(name_bytes);
            let starts_argument = masked.is_empty();
            let Some((kept, secret)) = self.secret_at(rest, name, after).map(|at| rest.split_at(at)) else {
                masked += name;
                rest = after;
                continue;
            };
            masked += kept;
            if secret.is_empty() {
                self.is_secret_next = !kept.ends_with('=');
                break;
            }
            masked += MASK;
            // `--password=a b` or `PASSWORD=a b` as one argument has no quotes left to show where it ends.
            rest = if starts_argument { "" } else { after_value(secret, masked.contains('?')) };
        }
        masked
    }

    /// Where in `text`, which is `name` and then `after`, a secret starts.
    fn secret_at(&mut self, text: &str, name: &str, after: &str) -> Option<usize> {
        let start_of = |value: &str| Some(text.len() - value.trim_start().len());
        let stands_alone = after.is_empty() || after.starts_with(char::is_whitespace);
        let is_user = std::mem::replace(&mut self.is_user_next, takes_login(name));
        // The login may be joined to its option, as in `-ume:password`.
        let is_joined_user = name.starts_with('-') && !name.starts_with("--") && name.contains(['u', 'U']);
        if let Some((_, option)) = SHORT_OPTIONS.iter().find(|(program, _)| name.starts_with(program)) {
            self.short_option = Some(option);
        }
        if let Some(value) =
            self.short_option.filter(|option| name.starts_with(option)).map(|option| &text[option.len()..])
        {
            return start_of(value);
        }
        if name.len() >= 20 && TOKEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return Some(0);
        }
        let last_part = name.rsplit(['.', '_']).next().unwrap_or(name);
        let announces = ANNOUNCING_WORDS.iter().any(|word| word.eq_ignore_ascii_case(last_part));
        if stands_alone && (announces || name.starts_with('-') && is_secret_name(name)) {
            return start_of(after);
        }
        let unquoted = after.trim_start_matches(['"', '\'', '\\']);
        let value = [":=", "=", ":"]
            .iter()
            .find_map(|sign| unquoted.strip_prefix(sign))
            .filter(|value| !value.starts_with("//"))?;
        if is_secret_name(name) {
            let value = value.trim_start();
            let is_scheme =
                |(first, _): &(&str, &str)| ANNOUNCING_WORDS.iter().any(|it| it.eq_ignore_ascii_case(first));
            return start_of(value.split_once(' ').filter(is_scheme).map_or(value, |(_, secret)| secret));
        }
        let is_login =
            is_user || is_joined_user || value.split(char::is_whitespace).next().is_some_and(|word| word.contains('@'));
        start_of(value).filter(|_| is_login && unquoted.starts_with(':') && !value.is_empty())
    }
}

/// What follows the value that `text` starts with.
fn after_value(text: &str, is_in_query: bool) -> &str {
    let end = match text.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let mut closings = text.match_indices(quote).skip(1).map(|(at, _)| at);
            closings.find(|&at| !text[..at].ends_with('\\')).map(|at| at + 1)
        }
        _ => text.find(|character: char| character.is_whitespace() || is_in_query && character == '&'),
    };
    &text[end.unwrap_or(text.len())..]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arguments are split at `|`.
    fn mask(line: &str) -> String {
        masked(&line.split('|').collect::<Vec<_>>())
    }

    #[test]
    fn secrets_go_and_what_is_around_them_stays() {
        for (line, expected) in [
            ("gst|location=rtsp://admin:SECRET@10.0.0.2:554/h264", "gst location=rtsp://***@10.0.0.2:554/h264"),
            ("a|rtsp://u:SE@CR/ET@cam/1|https://SECRET@host", "a rtsp://***@cam/1 https://***@host"),
            ("a|rtsp://u:SEC RET@cam/1", "a rtsp://***@cam/1"),
            ("a|http://cam/?user=me&pwd=SECRET&channel=1", "a http://cam/?user=me&pwd=***&channel=1"),
            ("ffmpeg|rtmp://live/app/SECRET|-y", "ffmpeg rtmp://live/*** -y"),
            ("tegralens|tegralens://orin:7470/SECRET", "tegralens tegralens://orin:7470/***"),
            ("vllm|--api-key|SEC RET|--port|80", "vllm --api-key *** --port 80"),
            ("vllm|--api-key=SEC RET|--hf_token|SECRET", "vllm --api-key=*** --hf_token ***"),
            ("env|AWS_SECRET_ACCESS_KEY=SE&CRET|run", "env AWS_SECRET_ACCESS_KEY=*** run"),
            ("sh|-c|app --password 'SEC RET' --token SECRET && go", "sh -c app --password *** --token *** && go"),
            ("node|-p|password:=SECRET|-r|__node:=cam", "node -p password:=*** -r __node:=cam"),
            (r#"a|{"apiKey": "SEC \" RET", "port": 1}"#, r#"a {"apiKey": ***, "port": 1}"#),
            ("curl|-H|Authorization: Bearer SECRET|host", "curl -H Authorization: Bearer *** host"),
            ("curl|-u|me:SECRET|--user=me:SECRET|host", "curl -u me:*** --user=me:*** host"),
            ("a|me:SECRET@10.0.0.2/stream|b", "a me:*** b"),
            ("sshpass|-p|SECRET|ssh", "sshpass -p *** ssh"),
            ("mysql|-pSECRET|db", "mysql -p*** db"),
            ("curl|-H|Authorization: token SECRET|host", "curl -H Authorization: token *** host"),
            ("curl|-H|Authorization: Key SECRET|host", "curl -H Authorization: *** host"),
            (
                "curl|-ume:SECRET|-fsSu|me:SEC RET|--proxy-user|me:SECRET",
                "curl -ume:*** -fsSu me:*** --proxy-user me:***",
            ),
            (
                "nmcli|connect|lab|password|SEC RET|wifi-sec.psk|SECRET",
                "nmcli connect lab password *** wifi-sec.psk ***",
            ),
            ("a|http://cam/video?loginuse=me&loginpas=SECRET", "a http://cam/video?loginuse=me&loginpas=***"),
            ("env|DB_PASSWORD=SEC RET|run", "env DB_PASSWORD=*** run"),
            ("get|hf_SECRETSECRETSECRETSECRET", "get ***"),
            ("gst|rtspsrc|user-id=me|user-pw=SECRET", "gst rtspsrc user-id=me user-pw=***"),
        ] {
            assert_eq!(mask(line), expected);
        }
    }

    #[test]
    fn what_is_piped_into_sudo_goes() {
        assert_eq!(
            masked(&["sh", "-c", "echo 'SEC RET' | sudo -S jetson_clocks"]),
            "sh -c echo *** | sudo -S jetson_clocks"
        );
        assert_eq!(masked(&["sh", "-c", "echo 3 | tee a"]), "sh -c echo 3 | tee a");
    }

    #[test]
    fn ordinary_options_stay() {
        for line in [
            "vllm|--max-tokens|100|--tokenizer|meta/llama|--no-auth|--port|80",
            "gst|x264enc|key-int-max=30|rtsp://cam:554/a|-p|8080|-u|1000",
            "ssh|me@host|image:tag|/dev/vidéo0|",
        ] {
            assert_eq!(mask(line), line.replace('|', " "));
        }
    }

    #[test]
    fn no_text_panics_and_an_announced_secret_never_stays() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = [
            "://", "@", ":", "=", " ", "|", "'", "\"", "é", "-p", "mysql", "--key", "-u", "?", "&", "/", "\\", "a",
            "Bearer", "\u{a0}",
        ];
        for _ in 0..20_000 {
            let noise: String = (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]).collect();
            assert!(
                !mask(&format!("{noise}|x|--api-key|SECRET|rtsp://u:SECRET@h|{noise}")).contains("SECRET"),
                "{noise}"
            );
        }
    }
}
