import base64
import json
import time

import pytest
from support.world import wait_for

from observer.core.redact import excerpt, redact

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "Zq8Xk2Lm9Pw4Rt7Yv1Bn5Cd3Fg6Hj0Sa2Ue8Wi4"
GITHUB = "ghp" + "_" + RANDOM[:36]
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
SECRETS = [
    ("{}", GITHUB),
    ("\x1b[32m{}\x1b[0m", GITHUB),
    ("first\\n{}", GITHUB),
    *(("{}", f"gh{kind}_" + (RANDOM * 2)[:length]) for kind in "pousr" for length in (20, 76)),
    ("{}", "sk-ant" + "-api03-" + RANDOM * 2),
    ("{}", "sk-proj" + "-" + RANDOM),
    ("{}", "AKIA" + "Q3XK2LM9PW4RT7YV"),
    ("{}", "xoxb" + "-123456789012-" + RANDOM[:24]),
    ("{}", "sk_live" + "_" + RANDOM[:24]),
    ("{}", "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxMjM0NTY3ODkwIn0." + RANDOM),
    ("postgres://app:{}@db.internal/shop", "s3cr3t-p@ss/w0rd"),
    ("redis://:{}@cache:6379", "correcthorse"),
    ("https://{}@example.invalid/repo.git", RANDOM),
    ("export DB_PASSWORD={}", "correcthorse"),
    ("PGPASSWORD={} psql", "correcthorse"),
    ("MYSQL_PWD={}", "correcthorse"),
    ("DB_PASS='{}'", "correct horse battery"),
    ("STRIPE_KEY={}", RANDOM),
    ("AWS_SECRET_ACCESS_KEY = {}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "z8Q2k9Lm4T"),
    ('{{"password": "{}"}}', "correcthorse"),
    ('{{\\"apiKey\\":\\"{}\\"}}', RANDOM),
    ("password: {}\n", "correcthorse"),
    ("PASSWORD={}", "$ecr3t!Pass"),
    ("https://example.invalid/?access_token={}", RANDOM),
    ("Authorization: Bearer {}", RANDOM),
    ("-H 'Authorization: Basic {}'", "dXNlcjpodW50ZXIyaHVudGVyMg=="),
    ("X-Api-Key: {}", RANDOM),
    ("Cookie: theme=dark; session={}", RANDOM),
    ("deploy --password {} --force", "correcthorse"),
    *(
        (form, "S3cretAa11")
        for form in (
            "DB_PASSWORD_PROD={}",
            "DB_PW={}",
            "**Password:** {}",
            "<password>{}</password>",
            "ENV DB_PASSWORD {}",
            'password: str = "{}"',
            "define('DB_PASSWORD', '{}')",
            '{{"name":"DB_PASSWORD","value":"{}"}}',
            "- name: DB_PASSWORD\n  value: {}",
            'auth=("bob", "{}")',
            "sqlcmd -S db -U sa -P {}",
            "echo {} | sudo -S ls",
            "gh secret set X --body {}",
            "zip -P {} a.zip",
            "openssl enc -aes256 -k {}",
            "Password:\n{}",
            "密码是 {}",
            "mariadb --host db \\\n  --user app \\\n  -p{} shop",
            "db:\n  password: >-\n    {}\n  port: 5432",
            "<setting name='DbPassword' value='{}'/>",
            r"{{\\\"secret\\\": \\\"{}\\\"}}",
            "ALTER USER app IDENTIFIED WITH caching_sha2_password BY '{}';",
            "DSN=shop;UID=app;PWD={}",
            "app:{}@tcp(localhost)/shop",
            "export SSHPASS={}",
            "curl -s -b 'theme=dark; sid={}' localhost",
            "podman login --password-stdin registry.invalid <<< '{}'",
            "htpasswd -cb users.txt bob {} && echo done",
            "set -gx GITHUB_TOKEN {}",
            'const dbPasswordStaging = "{}";',
            "| **Password** | `{}` |",
            "{} is the admin password",
            "const secret = process.env.SESSION_SECRET ?? '{}'",
            "await page.getByLabel('Password').fill('{}')",
            "<key>Password</key><string>{}</string>",
            '#define WIFI_PASSWORD "{}"',
            'let password: &str = "{}";',
            "DB_PASSWORD ?= {}",
            "Password (staging) -> {}",
            "the new password will be {}",
            "user admin, pw {}",
            "login: admin / {}",
            "contraseña: {}",
            "пароль {}",
            "requirepass {}",
            "ldapsearch -x -D cn=admin -w {}",
            "ssh-keygen -t ed25519 -N '{}'",
            "smbclient -U bob%{} //files/share",
            "echo 'root:{}' | chpasswd",
        )
    ),
    *(
        (form, RANDOM[:20])
        for form in (
            "(setq api-key '{})",
            "DEPLOY_PAT={}",
            "AccountKey={};Suffix=core",
            'client.setPassword("{}")',
            "| user | password |\n|---|---|\n| bob | {} |",
            "machine db login bob password\t{}",
            "try {} - that should be the current token",
            'ConvertTo-SecureString "{}" -AsPlainText | Set-Secret',
        )
    ),
    *(
        (form, secret)
        for secret in ("Hq7vLm2xTz", "marblegarden")
        for form in (
            "10.0.0.4:6432:*:report:{}",
            "echo '*:*:*:postgres:{}' >> ~/.pgpass",
            "machine git.example.invalid\n  login bob\n  password {}",
            "machine files password {} login bob",
            "sqlplus -s scott/{} as sysdba",
            "expdp system/{}@orcl directory=dumps",
            "jdbc:oracle:thin:scott/{}@db:1521:orcl",
            "SQL> connect hr/{}@pdb",
            'DriverManager.getConnection(url, "root", "{}")',
            "CREATE USER bob IDENTIFIED BY {};",
            "CREATE ROLE bob LOGIN PASSWORD '{}';",
            "echo {} | kinit bob",
            "printf '%s\\n' '{}' | vault login -",
            "echo -n {} | gpg --batch --passphrase-fd 0 -d notes.gpg",
            "echo {} | npx wrangler secret put DB",
            "sudo -S apt update <<< '{}'",
            'gh auth login --with-token <<< "{}"',
            "docker login -u ci --password-stdin <<EOF\n{}\nEOF",
            "7z a out.7z notes -p{}",
            "rabbitmqctl add_user bob {}",
            "mosquitto_pub -u bob -P {} -t news",
            "nmcli dev wifi connect Home password {}",
            "net use Z: //files/share /user:bob {}",
            "kind: Secret\nstringData:\n  user: bob\n  db: {}",
        )
    ),
    *(
        (form, "blue otter sings loud")
        for form in (
            "export SMTP_PASS={}",
            "mail:\n  password: {}",
            "password = {}",
            "Server=db;Password={};Uid=app",
            "the passphrase is {}.",
            'psk="{}"',
        )
    ),
    *(
        (f"https://example.invalid/v1?q=1&{name}={{}}&page=2", "9f2c41d07ab85e36c1f0d49b7a2e6c58")
        for name in ("key", "appid", "X-Amz-Signature")
    ),
    *(
        (form, "Tidal_Fox!88")
        for form in (
            "user bob\npassword {}",
            "DEPLOY_PSW = '{}'",
            'const char* mqttPass = "{}";',
            'smtp.login(sender, "{}")',
            'jwt.encode(claims, "{}")',
            "ConvertTo-SecureString '{}' -AsPlainText",
            "New password generated for admin: {}",
            "pw: {}",
        )
    ),
    ("https://chat.example.invalid/hooks/{}", RANDOM),
    ("bob:{}", "$apr1$x8Kq2$Zr7Lm0PqW3nB5vT1yH9cD/"),
    ("API_TOKEN_STAGING={}", RANDOM),
    ("SECRET_KEY_PROD={}", RANDOM),
    ("const apiKey: string = '{}'", RANDOM),
    ("https://hooks.slack" + ".com/services/T0/B0/{}", RANDOM),
    ("https://example.invalid/blob?sv=1&sig={}", RANDOM),
    ("ALTER USER bob WITH PASSWORD '{}'", "sunshine"),
    ("my password is {} so use that", "sunshine"),
    ("deploy --api-key={}", RANDOM),
    ("deploy --client-secret '{}'", "correct horse"),
    ("mysql -u root -p{} shop", "correcthorse"),
    ("sshpass -p {} ssh host", "correcthorse"),
    ("docker login -u me -p {}", "correcthorse"),
    ("echo {} | docker login --password-stdin", "correcthorse"),
    ("redis-cli -a {} ping", "correcthorse"),
    ("curl -u admin:{} localhost", "correcthorse"),
    ("aws configure set aws_secret_access_key {}", RANDOM),
    ("the password is {} by the way", "Tr0ub4dor&3"),
    ("my password is {}.", "correcthorse"),
    ("the password for the staging db is {} ok", "hunter2hunter2"),
    ("log in with password {} first", "hunter2hunter2"),
    ("here is the api key {} for you", RANDOM),
    ("the token is `{}`", RANDOM),
    ("Das Passwort ist {} hier", "Tr0ub4dor&3"),
    (BEGIN + "\n{}\n" + END, KEY_LINE),
    (BEGIN + "\n{}", KEY_LINE[:30]),
    (BEGIN + "\\n{}\\n", KEY_LINE),
    ("{}\n" + END, KEY_LINE[:30]),
    ("\n{}\n", KEY_LINE),
]


def leaks(secret, text):
    return any(secret[start : start + 8] in text for start in range(len(secret) - 7))


@pytest.mark.parametrize(("form", "secret"), SECRETS)
def test_a_secret_is_removed_alone_and_inside_other_text(form, secret):
    for text in (form.format(secret), f"İlk sətir 😀\n{form.format(secret)}\nand then some more words"):
        assert not leaks(secret, redact(text))
        assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(("form", "secret"), SECRETS)
def test_no_cut_leaves_part_of_a_secret(form, secret):
    padding = "some words here\n" * 30
    text = f"{padding}{form.format(secret)}\n{padding}"
    for size in range(len(padding) - 5, len(text) - len(padding) + 5):
        assert not leaks(secret, excerpt(text, size) + excerpt(text, 0, size))


@pytest.mark.parametrize(
    "text",
    [
        "git show 3f7db0ed93d588019784d8058a9743b17d235163",
        "session 01a2ad03-180d-7a90-830f-adb1481cbcc0",
        "max_tokens=100 and token_count: 12 and --max-tokens 4096",
        "cache_key=3f7db0ed93d588019784d8058a9743b17d235163",
        "export TOKEN=$GITHUB_TOKEN",
        "password = os.environ['DB_PASSWORD']",
        "the password is stored in the vault, and the token is expired",
        "PASS: TestE2E_Login (0.01s)",
        "http://localhost:3000/users/@me and git@example.invalid:dev/shop.git",
        "mkdir -p build && docker run -p 8080:80 web",
        "add it as a secret: Settings > Secrets",
        "docker run --name mongo -p 27017:27017 -u 1000:1000 curlimages/curl",
        "Never pass the --token flag to gh. Reset the password to default.",
        "find ./mysql_data -name x -print",
        "hf_hub_download_with_retry2 SSH_KEY=~/.ssh/id_ed25519 PASSWORD_MIN_LENGTH=12",
        "self.api_key = api_key\nconst token = accessToken;\ntoken = response.token",
        'fields = ("password", "username")',
        "npm_config_registry_mirror is unset",
        "Do not put --secret literals in the Makefile.",
        "Model(bos_token=cls_token, api_key=OPENAI_API_KEY)",
        "AWS_SHARED_CREDENTIALS=/opt/aws/shared.ini SSH_AUTH_SOCK=/run/agent.sock PWD=/srv/shop",
        "class Login:\n    password: SecretStr\n    api_key: SecretBytes",
        "Give the cookie Max-Age=3600 and a narrow path.",
        "Fix the login form and then run mkdir -p build",
        "Use the token spacing-inline-200-compact between icons.",
        "The password is write-only, and the token is signed with SHA256withRSA.",
        "TestRefreshTokenV2WithOAuth2Client fails since 3f7db0ed93d5 on 2026-01-05T13:35:42Z",
        'tokenUrl = "https://example.invalid/oauth2/v1" and passwordMinLength: 12',
        "| password | required | the user's own |",
        "Always fetch with credentials: 'include', and set USE_AUTH=mock in tests.",
        "Password: required",
        "Use argon2id for the password, so PASSWORD_HASHER=argon2.",
        "The password is inside the vault. Das Passwort ist abgelaufen.",
        "Call login(user, password=typed_text) and connect(token=tok).",
        "The sort key is created_at_2024_v2_idx. Rename the secret to WEBHOOK_SECRET_V2.",
        'passwordStrength: "medium"',
        "Give the cookie httpOnly=true, and keep the cookie theme=dark.",
        "Set SMTP_AUTH=login, SHOW_PASSWORD=never and PASSWORD_STORE=gnome, or pass --token=auto.",
        "src/cart.py:1204:4:E501:long and fe80:1234:abcd:ef01:2345",
        "https://example.invalid/orders?key=created_at_descending&code=404",
        "echo y | gcloud auth login; echo finished | tee login.log",
        "API_KEY=your-key-goes-here GH_TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxx DB_PASSWORD=op://dev/db/password",
        '{"csrf-token": "^2.1.0", "renderPass": "shadow"}',
        "password: must have twelve characters",
        "Users are identified by email, so connect client/server first.",
        "kind: ConfigMap\ndata:\n  colour: blue",
        f"greeting: {base64.b64encode(b'nothing to hide in these words').decode()}",
        "Authorization: role-based, as in sk-learn-compatible-estimators-v2.",
    ],
)
def test_harmless_text_stays_readable(text):
    assert redact(text) == text


@pytest.mark.parametrize("content", [f"{BEGIN}\n{KEY_LINE}\n{END}", '{"password": "correcthorse"}'])
def test_a_file_of_credentials_is_known_in_base64_also_when_cut_off(content):
    encoded = base64.b64encode(content.encode()).decode()
    assert redact(f"file: {encoded}") == redact(f"file: {encoded[:-3]}") == "file: [REDACTED]"


@pytest.mark.parametrize("command", ["psql shop", "npm run test", "./manage.py migrate", "seed --all"])
def test_the_command_after_a_password_variable_stays(command):
    assert redact(f"PGPASSWORD=sunshine {command}") == f"PGPASSWORD=[REDACTED] {command}"


def test_a_secret_longer_than_a_rule_looks_goes_whole():
    assert redact(f"token={RANDOM * 40} and password='{'a b ' * 400}'") == (
        "token=[REDACTED] and password='[REDACTED]'"
    )


def test_the_user_is_told_when_their_lesson_was_redacted(world):
    said = "replaces what looked like a secret"
    assert said in world.run("add", f"Log in with {GITHUB}").stdout
    added = world.run("add", "Log in first.", "--json")
    assert said not in added.stderr
    lesson_id = json.loads(added.stdout)["id"]
    assert said in world.run("edit", lesson_id, "--why", f"It needs {GITHUB}").stdout
    (rules := world.home / "CLAUDE.md").write_text(f"- Always deploy with the token {GITHUB}.\n")
    assert said in world.run("import", str(rules), "--global").stdout


def test_half_an_emoji_is_no_error():
    assert redact(f"\ud83d {GITHUB}") == "? [REDACTED]"


def test_no_secret_reaches_the_database_the_log_or_a_request(world, model):
    world.run("enable")
    world.daemon()
    transcript = world.transcript().when(time.time() + 1)
    for form, secret in SECRETS:
        text = form.format(secret)
        transcript.agent(text).command(text, 1, text).user(text)
    transcript.line(
        "assistant",
        [{"type": "tool_use", "id": "open", "name": "Bash", "input": {"command": f"echo {GITHUB}"}}],
    )
    wait_for(lambda: model.requests and not world.status()["events"]["waiting"])
    world.run("add", f"Log in with {GITHUB}", "--source", GITHUB, "--trigger", GITHUB, "--accept")
    everything = world.stored_bytes().decode(errors="replace") + "".join(model.windows)
    assert [secret for _, secret in SECRETS if secret[-12:] in everything] == []
