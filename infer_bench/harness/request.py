"""From flags to a request, with the engines that are installed."""

from infer_bench.config.flags import Given
from infer_bench.config.request import Request, make_request, unique
from infer_bench.engines.selection import parse_device, parse_engines


def parse(given: Given) -> Request:
    devices = unique(map(parse_device, given.get("device", [])))
    return make_request(given, parse_engines(given.get("engine", [])), devices)
