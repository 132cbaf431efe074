from foldwise.web.table_inspection import TableInspection


def test_inspection_suggests_target_id_and_positive_class_as_search_would():
    columns = [
        {"name": "customer_id", "kind": "number", "distinct": 40, "min": 1, "max": 900},
        {"name": "loan_id", "kind": "number", "distinct": 100, "min": 1, "max": 900},
        {"name": "Class", "kind": "category", "levels": {"Good": 70, "Bad": 30}},
        {"name": "paid", "kind": "category", "levels": {"true": 70, "false": 30}},
        {"name": "late", "kind": "number", "distinct": 2, "counts": {"0": 40, "1": 60}},
    ]
    columns = [column | {"role": "id" if column["name"] == "loan_id" else "feature"} for column in columns]
    inspection = TableInspection(summary={"rows": 100, "columns": columns})
    assert inspection.suggest_form_values() == {"target": ["Class"], "id": ["loan_id"]}
    positive_classes = {name: inspection.infer_positive_class(name) for name in inspection.columns}
    assert positive_classes == {"customer_id": None, "loan_id": None, "Class": "Bad", "paid": "true", "late": "1"}
