"""Trains on two nodes of two processes. Each prints its rank, and the weight that all agree on."""

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        return ((self.line(batch) - 3 * batch) ** 2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", num_nodes=2, devices=2, max_epochs=3, **quiet)
trainer.fit(model := Model(), torch.utils.data.DataLoader(torch.ones(64, 1), batch_size=4))
environment = type(trainer.strategy.cluster_environment).__name__
print(
    "result",
    environment,
    trainer.global_rank,
    trainer.world_size,
    f"{model.line.weight.item():.1f}",
)
