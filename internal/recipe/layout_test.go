package recipe

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestThePeersKeysSetOneLayout(t *testing.T) {
	inFolder(t)
	const launch = `distributed_type: FSDP
parallelism_config:
  parallelism_config_cp_size: 4
  parallelism_config_dp_replicate_size: 2
  parallelism_config_dp_shard_size: 1
  parallelism_config_tp_size: 1
`
	if err := os.WriteFile("launch.yaml", []byte(launch), 0o600); err != nil {
		t.Fatal(err)
	}
	type outcome struct {
		Layout  Layout
		Sharded bool
	}
	for text, want := range map[string]outcome{
		"":                               {Layout{ChooseSharding: true}, false},
		"fsdp: false":                    {Layout{}, false},
		"context_parallel_size: 2":       {Layout{ChooseSharding: true, Context: 2}, false},
		"sequence_parallel_degree: 2":    {Layout{ChooseSharding: true, Context: 2}, false},
		"parallelism_config_sp_size: 2":  {Layout{ChooseSharding: true, Context: 2}, false},
		"ep_size: 4":                     {Layout{ChooseSharding: true, Experts: 4}, false},
		"activation_offloading: false":   {Layout{ChooseSharding: true, Offload: new(false)}, false},
		"tiled_mlp_num_shards: 8":        {Layout{ChooseSharding: true, Tiled: new(true), Tiles: 8}, false},
		"dp_shard_size: 4":               {Layout{Shards: 4}, true},
		"accelerate_config: launch.yaml": {Layout{Context: 4, Replicas: 2}, true},

		"accelerate_config: launch.yaml\ncp_size: 8": {Layout{Context: 8, Replicas: 2}, true},
		"tiled_mlp: false\ntiled_mlp_num_shards: 8":  {Layout{ChooseSharding: true, Tiled: new(false)}, false},
	} {
		r := mustLoad(t, minimal+text)
		if diff := cmp.Diff(want, outcome{*r.Layout, r.FSDP != nil}); diff != "" {
			t.Errorf("%s: %s", text, diff)
		}
	}
}

func TestALayoutThatCannotBeIsRefusedByItsKey(t *testing.T) {
	inFolder(t)
	const launch = "distributed_type: FSDP\nparallelism_config: {parallelism_config_tp_size: 2}"
	if err := os.WriteFile("tensor.yaml", []byte(launch), 0o600); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"context_parallel_size: 0":       "context_parallel_size: ",
		"expert_parallel_size: half":     "expert_parallel_size: ",
		"dp_shard_size: 2\nfsdp: false":  "dp_shard_size: contradicts",
		"accelerate_config: tensor.yaml": "parallelism_config_tp_size is not supported",
	} {
		if _, err := load("r.yaml", minimal+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
