def test_a_flat_list_of_columns_is_refused_as_it_could_be_one_table_or_two():
    with pytest.raises(leakgauge.InputError, match=r"give crosstab=\[\['sex', 'age'\]\]"):
        leakgauge.reconstruct(table="people.csv", secret="ill", crosstab=["sex", "age"])
