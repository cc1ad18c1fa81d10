"""Secrets known by their place, with no name beside them: in credential files and in login commands."""

import re
from itertools import pairwise

from observer.core import secret_rules
from observer.core.secret_rules import VALUE, Rule, is_literal, is_made_up
from observer.core.words import COMMON

_PORTS = re.compile(r"[\d.]+:[\d:]+(?:/\w+)?$|\d{2,5}$")
# Commands that read a secret from their standard input.
_ASKS = (
    r"(?:[a-z]-stdin|--with-(?:token|api-key)|--pass\w*-(?:fd|file)|-pass(?:in)? stdin|sudo(?: -\w+)* -\w*S"
    r"|\b(?:(?:ch|smb|ht|vnc)?passwd|login|signin|kinit|cryptsetup|su|keyring set|secret-tool store"
    r"|secrets? (?:create|put|set|versions))(?![\w./-]))"
)
_ASKING_HINTS = "-stdin with- pass sudo login signin kinit cryptsetup keyring secret"
_ORACLE = "sqlplus sqlldr sqlcl expdp impdp rman dgmgrl"


def _is_password_option(match: re.Match[str], value: str) -> bool:
    """The option may belong to another command further on in a sentence, and `-p` may give a port."""
    between = match[0].split()[:-1]
    is_prose = any(word in COMMON and not before.startswith("-") for before, word in pairwise(between))
    is_port = " -p" in match[0] and _PORTS.match(value)
    return is_literal(match, value) and not (is_port or is_prose or value in COMMON)


def _is_argument(match: re.Match[str], value: str) -> bool:
    return len(value) > 3 and is_literal(match, value) and value.rstrip(".,") not in COMMON


def _is_fed(match: re.Match[str], value: str) -> bool:
    return _is_argument(match, value) and not secret_rules.is_path(value)


def _is_netrc_password(match: re.Match[str], value: str) -> bool:
    """The file's other words stand before it, on any line."""
    before = match.string[max(0, match.start() - 200) : match.start()]
    entry = re.search(r"(?:\bmachine\s+\S+|\bdefault(?=\s+login))(?:\s+(?:login|account)\s+\S+)*\s+$", before)
    is_whole = entry and re.search(r"[.\n]|login", entry[0] + match.string[match.end() : match.end() + 6])
    return bool(is_whole or re.search(r"(?m)^\s*login \S+\s+\Z", before)) and _is_argument(match, value)


def _is_kubernetes_secret(match: re.Match[str], value: str) -> bool:
    """All its values are secret, whatever their names. `kubectl get` prints the kind after them."""
    start, text = match.start(), match.string
    if not text.endswith(("\n", "\nstring"), 0, start):
        return False
    before, after = text[max(0, start - 500) : start], text[match.end() : match.end() + 30]
    return bool(
        re.search(r"(?m)^kind: Secret\r?$", before.rpartition("\n---")[2] + after.partition("\n---")[0])
    )


def _option(programs: str, option: str) -> Rule:
    """A program's option that takes a password."""
    return Rule(
        programs, rf"(?m)[a-z][a-z-]*(?: [^\n|;&]{{0,200}}?)? (?:{option}){VALUE}", _is_password_option
    )


AT_A_HINT = (
    _option("mysql mariadb", "-p"),
    _option("sshpass login mongo cqlsh cypher-shell", "-p ?"),
    _option("sqlcmd zip bcp ipmitool", "-P ?"),
    Rule("mosquitto_", rf"(?m)\w+ [^\n|;&]{{0,200}}?-P {VALUE}"),
    Rule("7z unrar", rf"(?m)\w+ [aextl](?: [^\s|;&]+){{0,6}}? -p{VALUE}"),
    _option("openssl", "-k |pass:"),
    _option("redis-cli", "-a "),
    _option("ldap generic-password", "-w "),
    _option("ssh-keygen", "-[NP] "),
    _option("smbclient lftp", r"-[Uu] [^\s%,]+[%,]"),
    _option("mysqladmin nmcli", "password "),
    _option("rabbitmqctl", r"(?:add_user|change_password|authenticate_user) \S+ "),
    Rule("/user:", rf"(?im)/user:\S+ (?!/){VALUE}", _is_argument),
    Rule("pass", rf"(?m)(?<=ht)passwd(?= (?:-\w+ )*-\w*b)(?: [^\s|;&>]+){{2,6}} (?![|;&>]){VALUE}"),
    Rule("secret", rf"(?m)secret set [^\n|;&]{{1,100}}? (?:--body|-b) {VALUE}"),
    Rule("vault", r"vault login (\S+)", is_made_up),
    Rule("pass", rf"(?m)password\s+{VALUE}", _is_netrc_password),
    Rule("data:", r"[dD]ata:\r?\n( +)(\S.*(?:\n\1.*)*)", _is_kubernetes_secret),
    # Oracle's user/password@database
    Rule(
        _ORACLE,
        r"""(?i)\w+(?: +(?:-\w+|target|catalog|auxiliary))* +"""
        r"""(?:userid=)?["']?[\w$#]+/("[^"\n]+"|[^\s@"'/]+)(?!/)""",
        _is_argument,
    ),
    Rule(
        "oracle: conn", r"""(?i)(?:oracle:\w+:|conn(?:ect)? +)[\w$#]+/("[^"\n]+"|[^\s@"'/]+)(?:@| as sys)"""
    ),
    Rule("identified", r"""(?i)identified (?:with \S+ )?(?:by|as) ["']([^"'\n]+)"""),
    Rule("identified", r"IDENTIFIED BY (?!PASSWORD|VALUES|RANDOM)([^\s;\"']+)"),
    Rule("identified", r"(?i)identified by ([^\s;]+)", is_made_up),
    Rule("getconnection", r"""getConnection\([^,\n]+,\s*[^,\n]+,\s*"([^"\n]+)"\s*\)"""),
    Rule(
        "login( authenticate( credential(", r"""\w+\([^,()\n]+, *["']([^"'\n]{6,})["']\s*[,)]""", _is_argument
    ),
    Rule("jwt.", r"""jwt\.(?:sign|verify|encode|decode)\((?:\{[^{}]*\}|[\w.]+),\s*["']([^"'\n]+)"""),
    Rule("securestring", r"""(?i)securestring (?:-String )?["']([^"'\n]+)"""),
    Rule("login=", r"login=(\w{20,})", lambda match, value: secret_rules.is_long_and_mixed(value)),
    # A hash of a password, as in /etc/shadow and .htpasswd
    Rule(":$", r":(\$(?:apr1|[156y]|2[aby]|argon2\w*)\$[\w$./+=,]{20,})", lambda match, value: True),
)
AROUND_A_HINT = (
    Rule("curl", r"""\s(?:-u ?|--user[ =])["']?(?!\d+:\d+\b)[^\s:"']*:([^\s"']+)"""),
    Rule("@tcp( @unix(", r"""(?<![\w.-])[\w.-]+:([^\s"']{1,100})@(?:tcp|unix)\("""),
    Rule(
        _ASKING_HINTS,
        rf"""(?m)(?:echo(?: -[neE]+)*|printf(?: ["']?%s(?:\\n)?["']?)?) """
        rf"""(?:"([^"\n]{{1,300}})"|'([^'\n]{{1,300}})'|([^\s"'`|]{{1,300}}))"""
        rf""" *\|(?!\| | ?grep)[^\n|;&]{{0,200}}?{_ASKS}""",
        _is_fed,
    ),
    Rule("<<", rf"""(?m){_ASKS}[^\n|;&]{{0,200}}?(?:<<< ?|<<-? ?["']?\w+["']?\r?\n\s*){VALUE}""", _is_fed),
)
# A line of .pgpass: host:port:database:user:password. A compiler's file:line:column:… has a number third.
PGPASS = re.compile(
    r""":(?<=[\w*]:)(?:\d{4,5}|\*):(?:[A-Za-z_][\w-]*|\*):(?:[A-Za-z_][\w.@-]*|\*):(?![0-9a-f]{1,4}\b)([^\s"'`]+)"""
)
