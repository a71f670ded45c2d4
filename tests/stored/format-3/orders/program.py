import sys

import cicbench

bench, out, seed = sys.argv[1:]
bench = cicbench.load_benchmark(bench)
entry = cicbench.SubmissionWriter(bench, out, name="program")
colour = ["red", "blue", "green"][int(seed)]
for task in bench:
    entry.add(task, dict.fromkeys(bench.image_ids("test"), f"a {colour} pet near {task.name}"))
