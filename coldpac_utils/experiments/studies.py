"""The list of studies. A new one joins `ship`, `verify` and the chapters' parameters here."""

from coldpac_utils.experiments import classification, mean_field, regression, tight

STUDIES = {
    study.name: study
    for study in (regression.STUDY, classification.STUDY, mean_field.STUDY, tight.STUDY)
}
