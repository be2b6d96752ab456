package axolotl

import (
	"slices"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/keys"
)

var imageKeys = []keys.Key{
	{Names: "processor_type", Type: keys.Word},
	{Names: "skip_prepare_dataset", Type: keys.Flag},
	{Names: "is_multimodal", Type: keys.Flag},
	{Names: "freeze_mm_modules", Type: keys.Flag},
}

// ownTemplates are Axolotl's copies of the template that a family's processor has.
var ownTemplates = []string{"llava", "pixtral", "qwen2_vl"}

// imageSign is the key that makes Axolotl send rows through the model's processor, or "".
func imageSign(d *recipe.Draft) string {
	for _, key := range []string{"processor_type", "is_multimodal"} {
		if !d.Part(key).IsOff() {
			return key
		}
	}
	if d.Flag("skip_prepare_dataset") {
		return "skip_prepare_dataset"
	}
	return ""
}

// implyImages unfreezes the tower and its projector, since Axolotl treats them like the rest of the model.
func implyImages(d *recipe.Draft) {
	sign := imageSign(d)
	if sign == "" {
		d.Ignore("no key says that rows have images, so the vision tower is frozen", "freeze_mm_modules")
		return
	}
	imply(d, sign, "tutti.images", true)
	if !d.Flag("freeze_mm_modules") {
		imply(d, sign, "freeze_vision_tower", false)
		imply(d, sign, "freeze_multi_modal_projector", false)
	}
	switch template := d.Model.ChatTemplate; {
	case template == "llama3_2_vision":
		d.Fail("chat_template", "not supported; tutti lacks models that read images by cross-attention")
		d.Model.ChatTemplate = ""
	case slices.Contains(ownTemplates, template):
		d.Model.ChatTemplate = "tokenizer_default"
	}
}

func settleImages(d *recipe.Draft) {
	if imageSign(d) == "" {
		return
	}
	if d.Lora != nil {
		d.Lora.ChooseInTower = true
	}
	if d.Flag("skip_prepare_dataset") && !d.Data.Packing && !d.Overridden("max_length") {
		d.Notice("sequence_len: Axolotl applies it as it prepares rows, so with skip_prepare_dataset none is too long")
		d.Data.MaxLength = 0
	}
}
