from typing import Any

import click

from cicbench.cli import options


@click.command("split")
@click.argument("recipe", required=False)
@click.option(
    "--source",
    "sources",
    type=options.PATH,
    multiple=True,
    help="A folder, zip or file of annotations. May be repeated.",
)
@click.option("--download", is_flag=True, help="Fetch the annotations that can be fetched.")
@options.out("BENCH", required=False)
@click.option("--order", metavar="A,B,C", help="Learn the tasks in this order.")
@click.option("--list", "list_recipes", is_flag=True, help="List the built-in recipes.")
@click.option("--show", is_flag=True, help="Print RECIPE, as a start for your own.")
@options.id_key
@options.caption_key
@options.force
def command(
    recipe: str | None, order: str | None, list_recipes: bool, show: bool, **rest: Any
) -> None:
    """Build a benchmark's task splits.

    RECIPE is a built-in name (see --list) or a TOML file.
    """
    from cicbench.splits.build import build_benchmark
    from cicbench.splits.describe import sizes
    from cicbench.splits.recipe import built_in_recipes, load_recipe, recipe_template
    from cicbench.ui.tables import Table
    from cicbench.ui.terminal import print_tables

    if list_recipes:
        rows = [(name, load_recipe(name).description) for name in built_in_recipes()]
        print_tables(Table("Built-in recipes", ["recipe", "what it is"], rows))
    elif recipe is None:
        raise click.UsageError("Name a RECIPE. `cicbench split --list` shows the built-in ones.")
    elif show:
        click.echo(recipe_template(recipe), nl=False)
    elif not (rest["out"] and (rest["sources"] or rest["download"])):
        raise click.UsageError("Give --out, and the annotations with --source or --download.")
    else:
        names = None if order is None else [name.strip() for name in order.split(",")]
        bench = build_benchmark(recipe, order=names, **rest)
        print_tables(sizes(bench))
        click.echo(f"Membership:  {bench.membership}\nFingerprint: {bench.fingerprint}")
        click.echo(f"{bench.name}: {bench.status}. Written to {rest['out']}")
