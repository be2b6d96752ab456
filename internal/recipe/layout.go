package recipe

import "slices"

var shardingKeys = []string{"fsdp", "accelerate_launch_args.use_fsdp", "dp_shard_size", "dp_replicate_size"}

// settleLayout follows settleSharding. Whether the degrees divide the ranks is known only once there is a target.
func settleLayout(d *Draft) {
	l := &d.layout
	if l.Shards > 1 && d.FSDP == nil && d.Model.Bits != 8 {
		if d.Has("fsdp") {
			d.contradict("dp_shard_size", "fsdp", "only FSDP shards, so remove one")
		}
		d.FSDP = &FSDP{Reshard: true}
	}
	if l.Tiles > 0 && l.Tiled == nil {
		l.Tiled = new(true)
	} else if l.Tiles > 0 && !*l.Tiled {
		d.Ignore("tiled_mlp is off", "tiled_mlp_num_shards")
		l.Tiles = 0
	}
	if l.Offload != nil && *l.Offload {
		// Only the inputs of recomputed layers are offloaded.
		d.Train.Recompute = new(true)
	}
	l.ChooseSharding = d.FSDP == nil && !slices.ContainsFunc(shardingKeys, d.Has)
	d.Layout = l
}

// IsSharded says whether the recipe asks for ranks that each hold only a part of the weights.
func (r *Recipe) IsSharded() bool {
	return r.FSDP != nil || r.Layout != nil && r.Layout.Experts > 1
}
