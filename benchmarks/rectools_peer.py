"""RecTools' SASRec, for relevance.py. Run it with the Python of `benchmarks/.peers`.

    rectools_peer.py TASK.npz STATES.npz CPU_SECONDS

It has the settings of the eSASRec benchmark, and trains until the time is
spent. It writes a state for each request and a vector for each item, whose product is the score.
"""

import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from rectools.dataset import Dataset
from rectools.models import SASRecModel

LENGTH = 50


class Budget(pl.Callback):
    def __init__(self, seconds):
        self.seconds, self.start = seconds, time.process_time()

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = time.process_time() - self.start > self.seconds


def trained(task, seconds):
    events = pd.DataFrame(
        {
            "user_id": task["piece"],
            "item_id": task["item"],
            "weight": 1.0,
            "datetime": pd.to_datetime(np.arange(len(task["item"])), unit="s"),
        }
    )
    quiet = dict.fromkeys(
        ("enable_progress_bar", "enable_model_summary", "logger", "enable_checkpointing"), False
    )
    model = SASRecModel(
        n_blocks=1,
        n_heads=1,
        n_factors=64,
        dropout_rate=0.2,
        session_max_len=LENGTH,
        loss="sampled_softmax",
        n_negatives=256,
        get_trainer_func=lambda: pl.Trainer(max_epochs=-1, callbacks=[Budget(seconds)], **quiet),
    )
    return model.fit(Dataset.construct(events))


def main(task_path, states_path, seconds):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    pl.seed_everything(0)
    task = np.load(task_path)
    model = trained(task, float(seconds))
    codes = np.zeros(task["n_items"] + 1, np.int64)  # 0 pads, and stands for an unknown item
    ids = model.data_preparator.item_id_map.external_ids[1:].astype(np.int64)
    codes[ids] = 1 + np.arange(len(ids))
    windows = codes[task["windows"]]
    windows = np.take_along_axis(windows, np.argsort(windows > 0, axis=1, kind="stable"), axis=1)
    network = model.torch_model.eval()
    with torch.no_grad():
        vectors = network.item_model.get_all_embeddings()
        states = [
            network.encode_sessions({"x": batch}, vectors)[:, -1]
            for batch in torch.from_numpy(windows).split(256)
        ]
    trainer = model.fit_trainer
    np.savez(
        states_path,
        states=torch.cat(states).numpy(),
        vectors=vectors.numpy()[codes[:-1]],
        epochs=trainer.global_step / trainer.num_training_batches,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
