package keys

var images = []Key{
	{Names: "image_max_pixels", Type: limit(1), Field: "model.image_max_pixels", Unset: "the model's own",
		Meaning: "Larger images are [scaled down](images.md#size). Saved with the model."},
	{Names: "freeze_vision_tower", Type: choice, Field: "model.freeze_tower", Unset: "`true`",
		Meaning: "Off [trains the tower](images.md#what-trains)."},
	{Names: "freeze_multi_modal_projector", Type: choice, Field: "model.freeze_projector", Unset: "`true`",
		Meaning: "Off trains the layers between the tower and the text model."},
	{Names: "media_dir", Type: Word, Field: "data.media_dir", Unset: "each data file's folder", Harmless: byContent,
		Meaning: "Where the relative paths of images start."},
	{Names: "tutti.images", Type: Flag, Field: "data.images", Unset: "by the data", Harmless: howComputed,
		Meaning: "[Installs Pillow](images.md#pillow), which reads images."},
	{Names: "tutti.allow_image_urls", Type: Flag, Field: "data.image_urls", Harmless: byContent,
		Meaning: "Fetches the images that rows name by a web address."},
}
