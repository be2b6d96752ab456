"""Gemma 3: every image is one square of a fixed number of tokens, which all see each other."""

from tutti_trainer.data.image_families.family import Arrays, Family


class Gemma3(Family):
    two_way = "all"

    @property
    def placeholder(self) -> str:
        return self.spelt(self.config.boi_token_id)

    def process(self, pixels: object) -> Arrays:
        # Gemma's processor leaves the crops off too, whatever the image processor's file says.
        return dict(self.image_processor([pixels], do_pan_and_scan=False, return_tensors="np"))

    def expansion(self, arrays: Arrays) -> tuple[str, tuple[int, ...]]:
        tokens, end = self.token * self.config.mm_tokens_per_image, self.spelt(self.config.eoi_token_id)
        return f"\n\n{self.placeholder}{tokens}{end}\n\n", ()
