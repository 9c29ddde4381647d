"""What carries over from one message of a shell session to the next: the directory, and changed variables.

They are kept in files, so that a checkpoint has them. A variable that holds a readable secret stays in
memory. The script is POSIX sh. In bash it uses `declare`, for arrays, and avoids `eval`, which is slow there.
"""

from collections.abc import Iterable

_SCRIPT = r"""
if [ -n "${BASH_VERSION-}" ] && command -v compgen >/dev/null; then
  _crannog_list() { _crannog_names=$(compgen -v -X '_crannog*'); }
  _crannog_remember() {
    for _crannog_name in $_crannog_names; do
      _crannog_all=$_crannog_name[*]
      printf -v "_crannog_was_$_crannog_name" %s "${!_crannog_all+=${!_crannog_all}}"
    done
  }
  _crannog_compare() {
    for _crannog_name in $_crannog_names; do
      _crannog_all=$_crannog_name[*] _crannog_was=_crannog_was_$_crannog_name
      [ "${!_crannog_all+=${!_crannog_all}}" = "${!_crannog_was-}" ] || _crannog_changed+=" $_crannog_name"
    done
  }
else
  _crannog_list() {
    _crannog_names=
    while IFS= read -r _crannog_name; do
      case ${_crannog_name%%=*} in
        ''|[0-9]*|*[!A-Za-z0-9_]*|_crannog*) ;;
        *) eval "[ -z \"\${${_crannog_name%%=*}+x}\" ]" ||  # `set` also prints the later lines of values.
          _crannog_names="$_crannog_names ${_crannog_name%%=*}" ;;
      esac
    done <<END
$(set)
END
  }
  _crannog_remember() {
    for _crannog_name in $_crannog_names; do eval "_crannog_was_$_crannog_name==\$$_crannog_name"; done
  }
  _crannog_compare() {
    for _crannog_name in $_crannog_names; do
      eval "[ \"=\$$_crannog_name\" = \"\${_crannog_was_$_crannog_name-}\" ]" ||
        _crannog_changed="$_crannog_changed $_crannog_name"
    done
  }
fi
_crannog_is_the_shells() {
  case $1 in
    _|BASH*|EPOCH*|*RANDOM|SECONDS|LINENO|HISTCMD|PIPESTATUS) ;;
    FUNCNAME|SHELLOPTS|DIRSTACK|GROUPS|PWD|OLDPWD|SHLVL|OPTIND|IFS) ;;
    *) return 1 ;;
  esac
}
_crannog_declare() {
  if [ -n "${BASH_VERSION-}" ]; then declare -p "$1"; return; fi
  _crannog_rest=$2 _crannog_quoted=
  while [ "${_crannog_rest#*\'}" != "$_crannog_rest" ]; do
    _crannog_quoted="$_crannog_quoted${_crannog_rest%%\'*}'\\''" _crannog_rest=${_crannog_rest#*\'}
  done
  case $_crannog_exported in *"export $1="*) printf 'export ' ;; esac
  printf "%s='%s'\n" "$1" "$_crannog_quoted$_crannog_rest"
}
_crannog_save() {
  pwd >"$_crannog_home/.crannog-directory"
  _crannog_list
  [ -n "${BASH_VERSION-}" ] || _crannog_exported=$(export -p)
  [ "$_crannog_first" = "$_crannog_names" ] || for _crannog_name in $_crannog_first; do
    eval "[ -n \"\${$_crannog_name+x}\" ]" || _crannog_is_the_shells "$_crannog_name" ||
      echo "unset $_crannog_name"
  done
  _crannog_changed=
  _crannog_compare
  for _crannog_name in $_crannog_changed; do
    ! _crannog_is_the_shells "$_crannog_name" || continue
    eval "_crannog_now=\${$_crannog_name+=\$$_crannog_name}"
    _crannog_to=1 _crannog_all=$_crannog_now
    [ -z "${BASH_VERSION-}" ] || eval "_crannog_all=\"\${$_crannog_name[*]} \${!$_crannog_name[*]}\""
    for _crannog_secret in $_crannog_secrets; do
      eval "case \$_crannog_all in *\"\${_crannog_was_$_crannog_secret#=}\"*) _crannog_to=3 ;; esac"
    done
    # A copy of a secret stays off the disk after the secret has changed.
    eval "[ -z \"\${_crannog_held_$_crannog_name-}\" ]" || _crannog_to=3
    [ $_crannog_to = 1 ] || echo "_crannog_held_$_crannog_name=1" >&3
    _crannog_declare "$_crannog_name" "${_crannog_now#=}" >&$_crannog_to
  done
}
_crannog_leave() {
  unset IFS
  umask 077
  _crannog_save >|"$_crannog_home/.crannog-variables" 3>|"$_crannog_memory"
}
_crannog_home=$HOME _crannog_memory=/dev/shm/.crannog-variables
[ -n "$_crannog_secrets" ] && [ -w /dev/shm ] || _crannog_memory=/dev/null
_crannog_rest=$_crannog_secrets; unset _crannog _crannog_secrets; _crannog_secrets=$_crannog_rest
{ IFS= read -r _crannog_rest <"$HOME/.crannog-directory" && cd "$_crannog_rest"; } 2>/dev/null
_crannog_list 2>/dev/null
_crannog_first=$_crannog_names
_crannog_remember
for _crannog_name in "$HOME/.crannog-variables" "$_crannog_memory"; do
  [ ! -s "$_crannog_name" ] || command . "$_crannog_name" 2>/dev/null
done
trap '{ set +aeuxC; _crannog_leave; } 2>/dev/null' EXIT
"""


def command_for(text: str) -> str:
    """The script is in a variable, so that the message's own lines keep their numbers in errors."""
    return 'eval "$_crannog"; ' + text.replace("\r\n", "\n")


def env_for(secret_variables: Iterable[str]) -> dict[str, str]:
    names = " ".join(name for name in secret_variables if name.isascii() and name.isidentifier())
    return {"_crannog": _SCRIPT, "_crannog_secrets": names}
