"""The shell scripts with which a sandbox takes a clone and gives its work back. They start in the clone."""

NO_GIT, OCCUPIED, NO_REPOSITORY = 71, 72, 73

DRAFT = ".crannog-draft-"

_START = f"""set -e
command -v git >/dev/null || exit {NO_GIT}
"""

# A draft becomes whole by one rename. What follows that is only moves, which the next run can finish.
_MOVE_IN = """
if [ -d .crannog-whole ]; then
    for entry in .crannog-whole/* .crannog-whole/.[!.]* .crannog-whole/..?*; do
        [ "$entry" = .crannog-whole/.git ] || { [ ! -e "$entry" ] && [ ! -L "$entry" ]; } || mv "$entry" .
    done
    if [ -d .crannog-whole/.git ]; then
        cp .crannog-whole/.git/crannog-project ~/.crannog-project
        mv .crannog-whole/.git .
    fi
    rmdir .crannog-whole
fi
"""

# Prints the project that it has a clone of, or else makes room for one.
BEGIN = f"""{_START}{_MOVE_IN}
if [ -s ~/.crannog-project ]; then exec cat ~/.crannog-project; fi
for draft in {DRAFT}*; do
    if [ -e "$draft" ]; then mv "$draft" "$draft-old"; rm -rf "$draft-old"; fi
done
[ -z "$(ls -A)" ] || exit {OCCUPIED}
mkdir "$1"
"""

# The input is a pack.
RECEIVE = """set -e
cd "$1"
export GIT_DEFAULT_REF_FORMAT=files
if [ "$2" = sha1 ]; then git init -q; else git init -q --object-format="$2"; fi
git index-pack --stdin >/dev/null
"""

# The input is the refs. The arguments after the sixth are settings.
CHECK_OUT = """set -e
cd "$1"
export GIT_DIR=.git
branch=$2 head=$3 staged=$4 work=$5
[ -z "$6" ] || printf %s "$6" >.git/shallow
shift 6
cat >.git/packed-refs
if [ -n "$branch" ]; then git symbolic-ref HEAD "$branch"; else git update-ref --no-deref HEAD "$head"; fi
while [ $# != 0 ]; do git config "$1" "$2"; shift 2; done
git read-tree --reset -u "$work"
git read-tree --reset "$staged"
echo "$head $work" >.git/crannog-start
"""

FINISH = f"""set -e
echo "$2" >"$1/.git/crannog-project"
mv "$1" .crannog-whole
{_MOVE_IN}"""

# Commits what is uncommitted beside the index and the branch, unless a branch is named, and prints facts.
SURVEY = f"""{_START}
[ -e .git ] || exit {NO_REPOSITORY}
store=$(git rev-parse --absolute-git-dir)
if [ -n "$1" ]; then
    tip=$(git rev-parse -q --verify "refs/heads/$1^{{commit}}") || {{ echo "no branch $1" >&2; exit 1; }}
else
    head=$(git rev-parse -q --verify 'HEAD^{{commit}}') || head=
    index=$store/crannog-index-$$
    trap 'rm -f "$index"' EXIT
    [ ! -e "$store/index" ] || cp -p "$store/index" "$index"
    GIT_INDEX_FILE=$index git add --all
    work=$(GIT_INDEX_FILE=$index git write-tree)
    [ "$(cat "$store/crannog-start" 2>/dev/null)" != "$head $work" ] || echo untouched
    tip=$head
    if [ -z "$head" ] || [ "$work" != "$(git rev-parse "$head^{{tree}}")" ]; then
        # The same commit as last time, if nothing has changed, so that the caller can see that.
        read -r tip basis 2>/dev/null <"$store/crannog-pulled" || basis=
        if [ "$basis" != "$head-$work" ] || ! git cat-file -e "$tip"; then
            tip=$(git commit-tree --no-gpg-sign ${{head:+-p $head}} -m "$2" "$work")
            echo "$tip $head-$work" >"$store/crannog-pulled"
        fi
        echo uncommitted
    fi
    GIT_INDEX_FILE=$index git ls-files --stage | grep ^160000 | cut -f2- | while IFS= read -r path; do
        [ -e "$path/.git" ] || continue
        read -r began _ 2>/dev/null <"$path/.git/crannog-start" || began=
        [ "$began" = "$(git -C "$path" rev-parse HEAD)" ] && [ -z "$(git -C "$path" status --porcelain)" ] ||
            echo "submodule $path"
    done
fi
echo "tip $tip"
git rev-list --max-count=10000 "$tip" | sed 's/^/commit /'
git for-each-ref --count=999 --no-merged="$tip" --format='branch %(objectname) %(refname:lstrip=2)' refs/heads
"""

# The input is the commits that are wanted, and those that are not.
# A large file goes whole, since the caller unpacks a delta in memory.
PACK = (
    'exec git -c core.bigFileThreshold=32m pack-objects -q --revs --thin --delta-base-offset --stdout >"$1"'
)
