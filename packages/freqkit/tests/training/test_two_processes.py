"""The state of each rank, since a run directory shows only rank 0. Run as a script, this file is one rank."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import torch

import toy_gan
from freqkit.training.draws import normal
from freqkit.training.task import Phase
from runs import run_in_two_processes


def test_processes_draw_their_own_noise_and_keep_equal_networks(data, tmp_path):
    run_in_two_processes(__file__, data, tmp_path)

    rank_0, rank_1 = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(rank_0["networks"], rank_1["networks"], rtol=0, atol=0)
    assert rank_0["networks"]["G"]["layers.2.running_mean"].any()
    for name in ("z", "dropout"):
        assert len(torch.cat([*rank_0[name], *rank_1[name]]).unique(dim=0)) == 3 * 4, name


if __name__ == "__main__":
    networks, recorded_inputs = {}, {"z": [], "dropout": []}

    def create_task(config, device):
        task = toy_gan.create_task(config, device)
        networks.update({name: network.module for name, network in task.networks.items()})

        def compute_cycle_loss(batch):
            """Two calls update batch norm's buffers before one backward pass, as in a cycle loss."""
            recorded_inputs["z"].append(batch["z"])
            recorded_inputs["dropout"].append(torch.nn.functional.dropout(torch.ones(len(batch["z"]), 64)))
            return {"distance": (networks["G"](batch["z"]) - networks["G"](-batch["z"])).square().mean()}

        return replace(
            task,
            phases=[*task.phases, Phase("cycle", compute_cycle_loss, ["G"], draws={"z": normal(toy_gan.LATENT_SIZE)})],
        )

    data, output_directory = sys.argv[1], Path(sys.argv[2])
    toy_gan.fit(
        toy_gan.Config(data=data, out=str(output_directory / "run"), device="cpu", steps=3, workers=0), create_task
    )
    states = {name: network.state_dict() for name, network in networks.items()}
    torch.save(recorded_inputs | {"networks": states}, output_directory / f"{os.environ['RANK']}.pt")
