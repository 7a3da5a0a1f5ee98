from tests import graphs


def test_shards_split_by_model_and_report_joins_them(cli):
    names = [graphs.classifier(cli.folder / f"{name}.onnx").name for name in "abc"]
    flags = ("--model", ",".join(names), "--engine", "ort", "--fp32", "--batch", 1)
    shards = [cli.sweep(*flags, "--shard", f"{part}/2") for part in (1, 2)]
    assert [[row["model"] for row in rows] for rows in shards] == [names[::2], names[1:2]]
    joined = cli("report", "run1", "run2").out
    assert joined.count("Best on") == 1
    assert all(f"  {name}, batch 1" in joined for name in names)
    assert "is empty" in cli.refuses("sweep", *flags, "--shard", "4/4")
    assert "from 1 to N" in cli.refuses("sweep", *flags, "--shard", "0/2")
