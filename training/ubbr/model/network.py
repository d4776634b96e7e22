"""All the networks of a refiner."""

from __future__ import annotations

from torch import nn

from runtime.inputs.resizing import Resizing

from ...recipes.ubbr_schema import CloseUpRecipe, ModelRecipe, ProposerRecipe, WindowRecipe
from .backbone import Backbone
from .closeup import CloseUpNet
from .first_stage import Encoder, Head
from .seeder import Seeder
from .window import WindowNet


class UBBR(nn.Module):
    """The paper's network, and the close-up stage, the objectness head and the window network if it has them."""

    def __init__(
        self,
        recipe: ModelRecipe,
        closeup: CloseUpRecipe | None = None,
        proposer: ProposerRecipe | None = None,
        window: WindowRecipe | None = None,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(recipe, pretrained)
        width = proposer.width if proposer and proposer.enabled else None
        self.head = Head(recipe, self.encoder.channels, self.encoder.stride, width)
        self.seeder = None if width is None else Seeder(self.encoder.channels, self.encoder.stride, width)
        self.closeup = CloseUpNet(closeup, pretrained) if closeup and closeup.enabled else None
        self.window = WindowNet(recipe, window, pretrained) if self.closeup and window and window.enabled else None
        self.resizing = Resizing(recipe.short_side, recipe.max_side, multiple=max(self.encoder.trunk.strides))

    def graphs(self) -> nn.ModuleDict:
        """The part that each of a bundle's graphs is exported from."""
        croppers = {name: net.crop for name, net in (("crop", self.closeup), ("window_crop", self.window)) if net}
        return nn.ModuleDict(dict(self.named_children()) | croppers)

    def backbones(self) -> list[Backbone]:
        return [module for module in self.modules() if isinstance(module, Backbone)]
