"""The tests that only `scripts/test --all` runs, by a part of their ids. With them, CI would pass its limit.

Each repeats what CI checks with another host, provider, agent, size or moment of failure.
"""

THOROUGH = (
    "[thorough",
    "real_agents.py::test_a_conversation_outlives_its_process_and_its_sandbox[codex]",
    "real_agents.py::test_a_conversation_outlives_its_process_and_its_sandbox[gemini]",
    "real_agents.py::test_a_terminal_asks_nothing[codex]",
    "real_agents.py::test_a_terminal_asks_nothing[gemini]",
    "TestKubernetes::test_snapshots_and_forks_are_copies",
    "test_pods.py::test_an_image_with_no_libc",
    "test_pods.py::test_the_shipped_deployment",
    "TestMicroVm::test_snapshots_and_forks_are_copies",
    "TestMicroVm::test_a_session_wakes_from_its_checkpoint",
    "TestMicroVm::test_a_pool_has_its_setup_done",
    "microvm/test_unprivileged.py",
    "state/test_runners.py::test_auto_takes_no_snapshot",
    "state/test_runners.py::test_a_session_on_a_runner_with_a_new_disk",
    "state/test_runners.py::test_a_snapshot_crosses",
    "test_standby.py::test_each_machine_keeps_its_own_through_two_takeovers",
    "test_standby.py::test_a_leader_that_is_cut_off_silently",
    "test_move.py::test_between_distributions",
    "test_move.py::test_nothing_is_lost_to_a_cut_or_a_write_after_any_step[Snapshot-",
    "test_suite_on_postgres.py",
    "test_backup.py::test_a_stopped_server_with_a_full_disk",
    "test_images.py::test_sudo_apt_install_works_in_debian",
    "test_pods.py::test_another_server_adopts_pods",
    "test_postgres.py::test_a_server_moves_from_sqlite",
    "test_storage.py::test_a_session_wakes_on_the_other_machine",
    "test_backup.py::test_what_is_deleted_or_made_during_a_backup",
    "test_soak.py::test_kills_amid_many_cycles_lose_and_leak_nothing[local]",
    "test_install.py::test_a_git_url_works_for_root",
)
