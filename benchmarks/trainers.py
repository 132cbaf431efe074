"""Compare the swarm and the genetic algorithm with pyswarms and PyGAD, and measure each trainer's variance over seeds.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/trainers.py
"""

import contextlib
import sys
import tempfile
import time
from functools import partial
from unittest.mock import patch

import numpy as np
from harness import get_reference_path, measure_time, print_header, print_row, read_reference_table
from peers import ACCELERATION, INERTIA, POPULATION_INIT_BOUND
from scalability import make_nonlinear_data
from scipy.special import log_softmax
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS

import foldwise as fw
from foldwise.engine.optim import sampling

POPULATION_SIZE = 32
ITERATION_COUNT = 200
HIDDEN_SIZE = 8
TABLE_TARGETS = {"iris": "species", "pima_diabetes": "Outcome", "vehicle": "Class"}


def make_classic_network(hidden_size, trainer, seed=0):
    """Return a single network with one tanh hidden layer and no embedding."""
    return fw.NetClassifier(
        hidden=(hidden_size,), activation="tanh", embedding=None, members=1, trainer=trainer, random_state=seed
    )


CLASSIC_NETWORKS = {
    "backprop": make_classic_network(
        hidden_size=7,
        trainer=fw.Backprop(
            "sgd", learning_rate=0.05, momentum=0.01, schedule="constant", batch_size=1, epochs=200, weight_decay=0
        ),
    ),
    "swarm": make_classic_network(
        hidden_size=6,
        trainer=fw.Swarm(
            population=12,
            iterations=700,
            inertia=INERTIA,
            cognitive=ACCELERATION,
            social=ACCELERATION,
            death_rate=0.005,
        ),
    ),
    "genetic": make_classic_network(
        hidden_size=6,
        trainer=fw.Genetic(population=50, generations=500, mutation_rate=0.2, mutation_scale=0.01, tournament=0.4),
    ),
}


def make_objective(X, y):
    """Return the weight count, and a population's cross-entropy in vectorized NumPy, as the peers' users write it."""
    feature_count = X.shape[1]
    class_count = y.max() + 1
    X = X.astype(np.float32)
    hidden_weight_count = (1 + feature_count) * HIDDEN_SIZE
    output_weight_count = (1 + HIDDEN_SIZE) * class_count

    def compute_losses(population):
        hidden_layers, output_layers = np.split(np.asarray(population, np.float32), [hidden_weight_count], axis=1)
        # The first weight of each unit is its bias.
        hidden_layers = hidden_layers.reshape(-1, HIDDEN_SIZE, 1 + feature_count)
        output_layers = output_layers.reshape(-1, class_count, 1 + HIDDEN_SIZE)
        activations = np.tanh(hidden_layers[:, :, 1:] @ X.T + hidden_layers[:, :, :1])
        logits = output_layers[:, :, 1:] @ activations + output_layers[:, :, :1]
        return -log_softmax(logits, axis=1)[:, y, np.arange(len(y))].mean(axis=1, dtype=float)

    return hidden_weight_count + output_weight_count, compute_losses


def train_with_pyswarms(X, y, seed):
    """Return the lowest training loss that pyswarms reaches."""
    weight_count, compute_losses = make_objective(X, y)
    np.random.seed(seed)
    with contextlib.chdir(tempfile.gettempdir()):  # pyswarms writes a log file to the working directory.
        from pyswarms.single import GlobalBestPSO

        positions = np.random.uniform(-POPULATION_INIT_BOUND, POPULATION_INIT_BOUND, (POPULATION_SIZE, weight_count))
        coefficients = {"w": INERTIA, "c1": ACCELERATION, "c2": ACCELERATION}
        optimizer = GlobalBestPSO(POPULATION_SIZE, weight_count, coefficients, init_pos=positions)
        best_loss, _ = optimizer.optimize(compute_losses, ITERATION_COUNT + 1, verbose=False)
    return best_loss


def train_with_pygad(X, y, seed):
    """Return the lowest training loss that PyGAD reaches."""
    import pygad

    weight_count, compute_losses = make_objective(X, y)
    rng = np.random.default_rng(seed)
    optimizer = pygad.GA(
        num_generations=ITERATION_COUNT,
        num_parents_mating=POPULATION_SIZE // 2,
        fitness_func=lambda optimizer, members, member_indices: -compute_losses(members),
        fitness_batch_size=POPULATION_SIZE,
        initial_population=rng.uniform(-POPULATION_INIT_BOUND, POPULATION_INIT_BOUND, (POPULATION_SIZE, weight_count)),
        parent_selection_type="tournament",
        K_tournament=8,
        crossover_type="uniform",
        mutation_probability=0.1,
        random_mutation_min_val=-0.17,  # This uniform distribution has a standard deviation of 0.1.
        random_mutation_max_val=0.17,
        random_seed=seed,
        suppress_warnings=True,
    )
    optimizer.run()
    return -max(optimizer.best_solutions_fitness)


def train_with_foldwise(trainer_class, X, y, seed):
    """Return the lowest training loss that `fw.Swarm` or `fw.Genetic` reaches."""
    trainer = trainer_class(POPULATION_SIZE, ITERATION_COUNT)
    return make_classic_network(HIDDEN_SIZE, trainer, seed).fit(X, y).loss_curve_[-1]


TRAIN_FUNCTIONS = {
    "pyswarms": train_with_pyswarms,
    "Swarm": partial(train_with_foldwise, fw.Swarm),
    "PyGAD": train_with_pygad,
    "Genetic": partial(train_with_foldwise, fw.Genetic),
}


def load_datasets():
    """Return standardized features and class indices, by table name."""
    datasets = {}
    for name, target in TABLE_TARGETS.items():
        frame = read_reference_table(f"tables/{name}.csv")
        _, y = np.unique(frame[target].to_numpy(), return_inverse=True)
        datasets[name] = scale(frame.drop(target).to_numpy()), y
    X, y, _ = WORKLOADS["swarm"].make_data()
    datasets["swarm workload"] = X, y
    return datasets


def report_losses(seed_count=3):
    """Print each optimizer's training loss and time, and return the tables on which a peer has the lower loss."""
    datasets = load_datasets()
    for train in TRAIN_FUNCTIONS.values():  # Imports and compilation are not timed.
        train(*datasets["iris"], seed=0)
    print(f"Mean training loss over {seed_count} seeds, and seconds for one fit on one core:")
    print_header("Table", *TRAIN_FUNCTIONS)
    failed_names = []
    for table_name, (X, y) in datasets.items():
        mean_losses = {}
        cells = []
        for optimizer_name, train in TRAIN_FUNCTIONS.items():
            start_time = time.perf_counter()
            mean_losses[optimizer_name] = np.mean([train(X, y, seed) for seed in range(seed_count)])
            mean_seconds = (time.perf_counter() - start_time) / seed_count
            cells.append(f"{mean_losses[optimizer_name]:.4f} ({mean_seconds:.3f} s)")
        print_row(table_name, *cells)
        if mean_losses["Swarm"] > mean_losses["pyswarms"] or mean_losses["Genetic"] > mean_losses["PyGAD"]:
            failed_names.append(table_name)
    return failed_names


def report_seed_variance(seed_count=10):
    """Print the mean and the standard deviation of cross-validation scores over training seeds."""

    def summarize_scores(relative_path, target, model, metric):
        path = get_reference_path(relative_path)
        folds = fw.Folds(seed=0)
        results = (fw.evaluate(path, target, model=model, folds=folds, seed=seed) for seed in range(seed_count))
        scores = [result.estimate[metric].value for result in results]
        return f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}"

    print(f"\n10-fold scores on fixed folds: mean and standard deviation over {seed_count} seeds.")
    print_header("Trainer", "Iris accuracy, classic", "Iris accuracy", "Credit AUC", "Vehicle log loss")
    for trainer_name, classic_network in CLASSIC_NETWORKS.items():
        trainer_class = type(classic_network.trainer)
        default_network = fw.NetClassifier((HIDDEN_SIZE,), trainer=trainer_class())
        print_row(
            trainer_name,
            summarize_scores("tables/iris.csv", "species", classic_network, "accuracy"),
            summarize_scores("tables/iris.csv", "species", default_network, "accuracy"),
            summarize_scores("spss/tree_credit_en.csv", "Credit_rating", default_network, "auc"),
            summarize_scores("tables/vehicle.csv", "Class", default_network, "log_loss"),
        )


def report_subsampling(train_count=150_000, test_count=100_000, seed_count=5):
    """Print the test loss and the time of scoring a population on all rows, and on growing samples."""
    X, y = make_nonlinear_data(train_count + test_count, feature_count=10)
    X_train, X_test = np.split(X, [train_count])
    y_train, y_test = np.split(y, [train_count])
    unsampled_row_limits = (train_count, sampling.MAX_UNSAMPLED_ROWS)  # The first disables subsampling.
    print(f"\n{train_count:,} rows. Test log loss (mean ± SD over {seed_count} seeds) and core-seconds:")
    print_header("Trainer", "All rows in every iteration", "Samples", "Ratio")
    for trainer in (fw.Swarm(), fw.Genetic()):
        fw.NetClassifier(HIDDEN_SIZE, trainer=trainer).fit(X[:100], y[:100])
        losses = np.zeros((len(unsampled_row_limits), seed_count))
        cpu_seconds = np.zeros_like(losses)
        for seed in range(seed_count):
            for index, row_limit in enumerate(unsampled_row_limits):
                network = fw.NetClassifier(HIDDEN_SIZE, trainer=trainer, random_state=seed)
                fit_network = partial(network.fit, X_train, y_train)
                with patch.object(sampling, "MAX_UNSAMPLED_ROWS", row_limit):
                    cpu_seconds[index, seed], _ = measure_time(fit_network, time.process_time)
                losses[index, seed] = log_loss(y_test, network.predict_proba(X_test))
        cells = [
            f"{seed_losses.mean():.4f} ± {seed_losses.std(ddof=1):.4f} ({seed_seconds.mean():.2f} s)"
            for seed_losses, seed_seconds in zip(losses, cpu_seconds, strict=True)
        ]
        print_row(trainer.name, *cells, f"**{cpu_seconds[0].sum() / cpu_seconds[1].sum():.1f}x**")


def main():
    """Print all three tables, and exit with an error if a peer reaches a lower loss."""
    with threadpool_limits(1):
        failed_names = report_losses()
    report_seed_variance()
    report_subsampling()
    if failed_names:
        sys.exit(f"A peer reached a lower loss on: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
