-- What is particular to MIMIC-IV; mimic.sql does the rest. Item ids follow mimic-code.
CREATE TEMP VIEW ages AS
SELECT hadm_id AS stay_id, num(anchor_age) + year(admittime::TIMESTAMP) - num(anchor_year) AS age
FROM admissions JOIN patients USING (subject_id);

CREATE TEMP VIEW diagnoses AS
SELECT hadm_id AS stay_id, num(icd_version) AS version, trim(icd_code) AS code FROM diagnoses_icd;

CREATE TEMP TABLE extubations (stay_id VARCHAR, time TIMESTAMP);

CREATE MACRO hours_between_settings() AS 14;

-- 1 for a sign of invasive ventilation, 0 for a sign that it has ended.
CREATE MACRO ventilation(item, text) AS CASE
    WHEN item = 226732 AND trim(text) = 'Endotracheal tube'
        OR item IN (223849, 229314) AND NOT regexp_matches(text, 'standby|ambient|niv|ncpap|duopap', 'i') THEN 1
    WHEN item = 226732 AND regexp_matches(text, 'cannula|face tent|aerosol|neb|venti.?mask|rebreather|bipap|cpap', 'i')
        THEN 0
END;
