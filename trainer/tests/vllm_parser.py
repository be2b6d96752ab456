"""Runs in vLLM's own environment. Parses each command line on stdin as `vllm serve` does, and starts nothing."""

import json
import sys

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

# Without a GPU, the parser's defaults cannot find a device.
vllm.platforms._current_platform = CpuPlatform()

from vllm.entrypoints.cli.serve import ServeSubcommand  # noqa: E402
from vllm.reasoning import ReasoningParserManager  # noqa: E402
from vllm.tool_parsers import ToolParserManager  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402

parser, command = FlexibleArgumentParser(), ServeSubcommand()
command.subparser_init(parser.add_subparsers(dest="subparser"))
parsed = []
for arguments in json.load(sys.stdin):
    options = parser.parse_args(["serve", *arguments])
    command.validate(options)
    parsed.append(vars(options))
known = {
    "tool_parsers": ToolParserManager.list_registered(),
    "reasoning_parsers": ReasoningParserManager.list_registered(),
}
print("\n" + json.dumps({"parsed": parsed, **known}, default=str))
