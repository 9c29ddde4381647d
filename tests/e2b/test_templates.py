"""Template builds through E2B's client. Docker Hub's place is taken by the loopback registry."""

import hashlib
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
import urllib3
from e2b import BuildException, Template

from crannog import Pool, PoolConfig, Profile, Sandbox
from tests.e2b.conftest import options_of, variables_of
from tests.rigs import oci
from tests.rigs.registry import PASSWORD, USER, basic_auth, docker_registry
from tests.rigs.registry_servers import Reply, Server
from tests.server.support import Caller
from tests.support import PATIENCE, eventually, temporary_home


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="module")
def shared_home(registry):
    with temporary_home(CRANNOG_REGISTRY_MIRROR=registry.host) as home:
        yield home.start()


@pytest.fixture(scope="module")
def image(registry):
    """It has no bash or sudo, and the id 1000 is taken, as in ubuntu and node."""
    users = oci.entry("etc/passwd", "root:x:0:0::/root:/bin/sh\nubuntu:x:1000:1000::/home/ubuntu:/bin/sh\n")
    return registry.push(oci.image(oci.busybox(), oci.layer(users), Env=["PATH=/bin"]))


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(e2b.TemplateBase, "_logs_refresh_frequency", 0.02)


@pytest.fixture
def run(shared_home):
    def run(profile, command):
        with Sandbox.create(profile=profile, client=shared_home.client) as sandbox:
            result = sandbox.exec(command)
            assert result.success, result.stderr
            return result.stdout.split()

    return run


def stamped(image):
    return Template().from_image(image).run_cmd("cat /proc/sys/kernel/random/uuid > stamp")


def test_a_template_becomes_an_ordinary_profile(shared_home, image, run, tmp_path):
    (tmp_path / "src/deep").mkdir(parents=True)
    for name in ("src/a.txt", "src/.hidden", "src/deep/b.txt", "it's $one"):
        (tmp_path / name).write_text(f"{name[-1]}\n")
    template = (
        Template(file_context_path=tmp_path)
        .from_image(image)
        .run_cmd("echo $(whoami) $PWD > /tmp/first")
        .set_envs({"PATH": "/opt/x:$PATH", "WORD": "hello"})
        .set_workdir("/app")
        .copy("src", "code")
        .copy("src/*.txt", "/etc/", user="root", mode=0o600, gzip=False)
        .copy("it's $one", "one/")
        .set_user("ada")
        .run_cmd("echo $(whoami) $PWD $PATH > /tmp/second; echo said-in-step")
        .set_start_cmd("sleep 0.1; echo $WORD > /tmp/started; httpd -f -p 8000", e2b.wait_for_port(8000))
    )
    said = []
    Template.build(
        template, "app", cpu_count=1, memory_mb=256, on_build_logs=lambda each: said.append(each.message)
    )
    assert "said-in-step" in said

    look = "echo $(whoami) $PWD ${WORD-unset}; cat /tmp/first /tmp/second /tmp/started"
    look += " code/.hidden code/deep/* one/*; stat -c %U:%a /etc/a.txt /etc code"
    seen = ["ada", "/app", "unset", "user", "/home/user", "ada", "/app", "/opt/x:/bin", "hello"]
    seen += ["n", "t", "e", "root:600", "root:755", "user:755"]
    assert run("app", look) == seen
    with e2b.Sandbox.create("app") as sandbox:
        assert Sandbox.get(sandbox.sandbox_id, client=shared_home.client).exec("nc localhost 8000").success

    (tmp_path / "app.yaml").write_text(shared_home.cli("profile", "show", "app").stdout)
    shared_home.cli("profile", "create", "twin", "-f", tmp_path / "app.yaml")
    spec = Profile.get("twin", client=shared_home.client).spec
    assert spec == Profile.get("app", client=shared_home.client).spec and spec.size.memory == 256 << 20
    assert run("twin", look) == seen  # Its setup ran anew, from the stored uploads.


def test_a_failed_build_points_at_its_line_and_changes_nothing(image, run):
    Template.build(stamped(image), "kept")
    before = run("kept", "cat stamp")
    template = Template().from_image(image).set_user("ada")
    template = template.run_cmd("echo last-words; exit 3")
    template = template.run_cmd("true")
    with pytest.raises(BuildException, match="exit status 3") as caught:
        Template.build(template, "kept")
    assert "last-words" in traceback.extract_tb(caught.tb)[-1].line

    info = Template.build_in_background(stamped(image).set_start_cmd("echo broken; exit 4", "false"), "kept")
    reason = eventually(lambda: Template.get_build_status(info).reason)
    assert reason.step == "finalize" and "broken" in reason.message
    with pytest.raises(BuildException, match="Cannot pull"):
        Template.build(Template().from_image(f"{image}-not"), "never")
    assert run("kept", "cat stamp") == before and not Template.exists("never")


def test_builds_are_reused_unless_told_otherwise_and_pools_follow(shared_home, image, run):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: Template.build(stamped(image), "cached"), range(2)))
    first = run("cached", "cat stamp")
    Pool.set("cached", PoolConfig(floor=1), client=shared_home.client)
    Pool.warm_up("cached", client=shared_home.client)
    Template.build(stamped(image), "cached")
    Template.build(Template().from_template("cached").run_cmd("cp stamp copy"), "child")
    assert run("cached", "cat stamp") == first == run("child", "cat copy")
    Template.build(stamped(image), "cached", skip_cache=True)
    assert run("cached", "cat stamp") != first
    assert Profile.get("cached", client=shared_home.client).spec.pool.floor == 1


def test_a_rebuilt_child_follows_its_parents_variables_and_keeps_its_own(shared_home, image, run):
    def edit(name, **env):
        Profile.edit(name, env=env, client=shared_home.client)

    Profile.create("mother", image=image, env={"A": "1", "B": "1", "C": "1"}, client=shared_home.client)
    Template.build(Template().from_template("mother"), "heir")
    edit("heir", A="1", B="1", C="own")
    edit("mother", A="2", C="2")
    Template.build(Template().from_template("mother"), "heir")
    assert run("heir", "echo $A ${B:-gone} $C") == ["2", "gone", "own"]
    for env in ({"C": "own"}, {}):  # It stays its own, though the parent had the same for a while.
        edit("mother", **env)
        Template.build(Template().from_template("mother"), "heir")
    assert run("heir", "echo $C") == ["own"]


def test_tags_are_given_all_or_none(server):
    admin = server.new_workspace()
    admin.call("PUT", "/v1/profiles/web", {"network": {"allow": ["site.test"]}})
    options = options_of(variables_of(admin.with_scopes("profile.manage", "sandbox.use")))
    with pytest.raises(BuildException, match=r"policy\.manage"):  # The new tag would get the rule.
        Template.build(Template().from_template("base"), "web", tags=["default", "v1"], **options)
    assert admin.call("GET", "/v1/profiles/web")["version"] == 1


def test_tags_listing_and_deleting(shared_home, image, run):
    built = Template.build(stamped(image), "tagged:v1", tags=["latest"])
    assert Template.assign_tags("tagged:v1", "stable").build_id == built.build_id
    Template.build(stamped(image), "tagged:latest", skip_cache=True)
    assert (
        run("tagged.stable", "cat stamp")
        == run("tagged.v1", "cat stamp")
        != run("tagged.latest", "cat stamp")
    )
    e2b.Sandbox.create("tagged:stable").kill()
    with pytest.raises(BuildException, match="would replace"):
        Template.build(stamped(image), "tagged.v1")
    Template.remove_tags("tagged", "v1")
    builds = {each.tag: each.build_id == built.build_id for each in Template.get_tags("tagged")}
    assert builds == {"stable": True, "latest": False}
    listed = [each.template_id for each in Template.list().next_items()]
    assert "tagged" in listed and "tagged.stable" not in listed
    assert Template.exists("tagged") and Template.delete("tagged") and not Template.exists("tagged")
    assert not [each for each in Profile.list(client=shared_home.client) if "tagged" in each.name]


def test_a_dockerfile_and_the_base_image(shared_home, image, run, tmp_path):
    (tmp_path / "note").write_text("noted")
    dockerfile = f"FROM {image}\nENV A=b\nCOPY note /note\nRUN echo $A $(whoami) > /made\nCMD sleep infinity"
    Template.build(Template(file_context_path=tmp_path).from_dockerfile(dockerfile), "docked")
    assert Profile.get("docked", client=shared_home.client).spec.services[0].ready is None
    assert run("docked", "cat /made /note; echo; whoami; pwd") == ["b", "root", "noted", "user", "/home/user"]
    Template.build(
        Template().from_base_image().run_cmd("sudo touch /made"), "based"
    )  # The registry lacks it.
    assert run("based", "stat -c %U /made; pwd") == ["root", "/home/user"]


def test_a_wrong_login_does_not_displace_a_right_one(registry, image):
    with docker_registry(registry.directory, auth=basic_auth(registry.directory)) as private:
        reference = image.replace(registry.host, private.host)
        Template.build(Template().from_image(reference, USER, PASSWORD), "private")
        with pytest.raises(BuildException, match="Cannot pull"):
            Template.build(Template().from_image(reference, USER, "wrong"), "private")
        wrong = [Template().from_image(reference, USER, f"wrong{n}") for n in range(4)]
        with ThreadPoolExecutor() as threads:
            builds = [threads.submit(Template.build, each, f"wrong{n}") for n, each in enumerate(wrong)]
        assert all(isinstance(each.exception(), BuildException) for each in builds)
        Template.build(Template().from_image(reference), "private", skip_cache=True)


def test_a_login_that_is_being_tried_is_not_the_workspaces(shared_home):
    arrived, leave = threading.Event(), threading.Event()
    with Server(lambda _: arrived.set() or (leave.wait(PATIENCE) and Reply(404))) as slow:
        info = Template.build_in_background(Template().from_image(f"{slow.host}/app", USER, PASSWORD), "slow")
        assert arrived.wait(PATIENCE)
        stored = shared_home.cli("image", "logout", slow.host, check=False)
        leave.set()
        eventually(lambda: Template.get_build_status(info).reason)
    assert "No credentials" in stored.stderr


def test_variables_cannot_expand_without_bound(image):
    template = Template().from_image(image).set_envs({"A": "a" * 100_000})
    with pytest.raises(BuildException, match="expand past"):
        Template.build(template.set_envs({f"B{n}": "$A" for n in range(20)}), "swollen")


def test_a_name_taken_during_a_build_is_left_alone(shared_home, image):
    info = Template.build_in_background(
        Template().from_image(image).run_cmd("echo begun; sleep 2"), "late:v1"
    )
    eventually(lambda: "begun" in Template.get_build_status(info).logs)
    theirs = Profile.create("late.v1", client=shared_home.client).spec
    assert "would replace" in eventually(lambda: Template.get_build_status(info).reason).message
    assert Profile.get("late.v1", client=shared_home.client).spec == theirs


def test_a_waiting_build_does_not_start_once_its_key_is_revoked(server):
    made = server.admin.call("POST", "/v1/keys", {"scopes": ["profile.manage", "sandbox.use"]})
    ours, theirs = (options_of(variables_of(each)) for each in (server.admin, Caller(server, made["key"])))
    Template.build_in_background(Template().from_template("base").run_cmd("sleep 2; false"), "queue", **ours)
    info = Template.build_in_background(Template().from_template("base"), "queue", **theirs)
    server.admin.call("DELETE", f"/v1/keys/{made['id']}")
    reason = eventually(lambda: Template.get_build_status(info, **ours).reason)
    assert reason.step == "base" and "revoked" in reason.message


def test_a_link_uploads_one_hash(e2b_env):
    one, other = (hashlib.sha256(word).hexdigest() for word in (b"one", b"other"))

    def link(files_hash):
        url = f"{e2b_env['E2B_API_URL']}/templates/any/files/{files_hash}"
        return urllib3.request("GET", url, headers={"X-API-KEY": e2b_env["E2B_API_KEY"]}).json()

    url = link(one)["url"]
    for changed in (url.replace(one, other), url.replace("until=", "until=9"), url.partition("?")[0]):
        assert urllib3.request("PUT", changed, body=b"x").status == 401
    assert urllib3.request("PUT", url, body=b"x").status == 200
    assert (link(one)["present"], link(other)["present"]) == (True, False)


def test_logs_stream_and_a_restart_ends_the_build(shared_home, image):
    info = Template.build_in_background(Template().from_image(image).run_cmd("echo so-far; sleep 600"), "cut")
    eventually(lambda: "so-far" in Template.get_build_status(info).logs)
    shared_home.kill_daemon()
    shared_home.cli("daemon", "start")
    assert "server stopped" in Template.get_build_status(info).reason.message
    assert not Template.exists("cut")
    Template.build(stamped(image), "cut")


def test_on_a_server_building_needs_its_scope_and_uploads_count(server, tmp_path):
    (tmp_path / "file").write_bytes(os.urandom(200_000))
    template = Template(file_context_path=tmp_path).from_template("base").copy("file", "file")
    with pytest.raises(Exception, match=r"profile\.manage"):
        Template.build(
            template, "theirs", **options_of(variables_of(server.admin.with_scopes("sandbox.use")))
        )
    entries = server.admin.call("GET", "/v1/audit")
    assert ("build_template", "forbidden") in [(each["action"], each["outcome"]) for each in entries]
    Template.build(template, "ours", **options_of(variables_of(server.admin)))
    with server.admin.create(profile="ours") as sandbox:
        assert sandbox.files.read_bytes("/home/user/file") == (tmp_path / "file").read_bytes()

    small = options_of(variables_of(server.new_workspace(disk=100_000)))
    assert not Template.exists("ours", **small)
    with pytest.raises(e2b.FileUploadException):
        Template.build(template, "ours", **small)
