"""Test runs stay on loopback, and parallel workers never share a DDS domain."""

import os

from dds_domains import get_worker_domain_ids

from vad_ros.nodes.harness.node_process import isolate_dds


def test_xdist_workers_choose_from_disjoint_domain_ids(monkeypatch):
    chosen_ids = {'gw0': set(), 'gw1': set()}
    for worker_name, worker_ids in chosen_ids.items():
        environment = {'PYTEST_XDIST_WORKER': worker_name, 'PYTEST_XDIST_WORKER_COUNT': '2'}
        monkeypatch.setattr(os, 'environ', environment)
        for _ in range(200):
            isolate_dds(get_worker_domain_ids())
            worker_ids.add(environment['ROS_DOMAIN_ID'])
    assert chosen_ids['gw0'].isdisjoint(chosen_ids['gw1'])


def test_isolation_leaves_the_current_domain_and_limits_discovery_to_loopback(monkeypatch):
    environment = {'ROS_DOMAIN_ID': '7', 'ROS_STATIC_PEERS': 'localhost'}
    monkeypatch.setattr(os, 'environ', environment)
    isolate_dds([7] * 99 + [8])
    assert environment == {'ROS_DOMAIN_ID': '8', 'ROS_AUTOMATIC_DISCOVERY_RANGE': 'LOCALHOST'}
