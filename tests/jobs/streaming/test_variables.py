import pytest

from p2pmr.jobs.streaming.properties import BadConfiguration, Properties


@pytest.mark.parametrize("name", ["base", "env.HOME", "user.name", "mapred.task.partition"])
def test_a_variable_that_hadoop_would_expand_is_refused(name):
    with pytest.raises(BadConfiguration, match="only Hadoop expands"):
        Properties([("base", "/data"), ("my.folder", f"${{{name}}}/x")]).ignored()


def test_other_variables_and_those_of_ignored_properties_pass():
    given = [("my.template", "${word}"), ("mapreduce.map.java.opts", "-Dtmp=${hadoop.tmp.dir}")]
    assert Properties(given).ignored() == ["mapreduce.map.java.opts"]
