"""What makes two runs the same."""

from cicbench.storage.run_spec import RunSpec


def test_records_are_compared_on_the_facts_that_both_have():
    old, new = RunSpec(facts={"seed": 0}), RunSpec(facts={"seed": 0, "features": "a"})
    assert old.differences(new) == new.differences(old) == []
    assert new.differences(RunSpec(facts={"seed": 1, "features": "b"})) == ["features", "seed"]
    assert new.without("seed").differences(RunSpec(facts={"seed": 1})) == []


def test_a_setting_that_one_record_lacks_differs_unless_it_is_at_its_default():
    settings = {"ewc": {"strength": 1}, "dropout": 0}
    new = RunSpec(settings=settings, defaults=["dropout"])
    assert new.differences(RunSpec()) == RunSpec().differences(new) == ["settings.ewc.strength"]
    assert new.without("settings.ewc").differences(RunSpec()) == []


def test_digests_stand_in_for_a_value_where_both_records_have_them():
    def spec(base, **digests):
        return RunSpec(settings={"base": base}, digests={"base": digests} if digests else {})

    assert spec("m@1", a="x").differences(spec("m@2", moved="x")) == []
    assert spec("m@1", a="x").digest == spec("m@2", moved="x").digest != spec("m@1", a="y").digest
    assert spec("m@1", a="x", b="y").differences(spec("m@1", a="x", b="z")) == ["base (b)"]
    assert spec("m@1", a="x").differences(spec("m@1")) == []
    assert spec("m@1", a="x").differences(spec("m@2")) == ["settings.base"]


def test_an_allowed_change_holds_for_that_version_alone():
    one, two, three = (RunSpec(digests={"learner_digest": {"mine": each}}) for each in "123")
    allowed = one.allowing(two)
    assert allowed.differences(two) == two.differences(allowed) == allowed.differences(one) == []
    assert allowed.differences(three) == ["learner_digest (mine)"]
    assert allowed.differences(two | RunSpec(settings={"epochs": 1})) == ["settings.epochs"]
