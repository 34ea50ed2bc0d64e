-- What is particular to MIMIC-III; mimic.sql does the rest. Item ids follow mimic-code.
CREATE TEMP VIEW ages AS
SELECT hadm_id AS stay_id, least(date_sub('year', dob::TIMESTAMP, admittime::TIMESTAMP), 90) AS age
FROM admissions JOIN patients USING (subject_id);

CREATE TEMP VIEW diagnoses AS SELECT hadm_id AS stay_id, 9 AS version, trim(icd9_code) AS code FROM diagnoses_icd;

CREATE TEMP VIEW extubations AS
SELECT hadm_id AS stay_id, starttime::TIMESTAMP AS time
FROM procedureevents_mv WHERE num(itemid) IN (225468, 225477, 227194);

CREATE MACRO hours_between_settings() AS 8;

-- 1 for a sign of invasive ventilation, 0 for a sign that it has ended.
CREATE MACRO ventilation(item, text) AS CASE
    WHEN item = 720 AND text <> 'Other/Remarks' OR item = 223848 AND text <> 'Other' OR item = 223849
        OR item = 467 AND text = 'Ventilator'
        OR item IN (
            1, 60, 218, 221, 223, 436, 437, 444, 445, 448, 449, 450, 501, 502, 503, 505, 506, 535, 543, 639, 654,
            667, 668, 669, 670, 671, 672, 681, 682, 683, 684, 686, 1211, 1340, 1486, 1600, 1655, 2000, 3459, 5865,
            5866, 220339, 224419, 224684, 224685, 224686, 224687, 224695, 224696, 224697, 224700, 224701, 224702,
            224705, 224706, 224707, 224709, 224738, 224746, 224747, 224750, 226873, 227187
        ) THEN 1
    WHEN item = 640 AND text IN ('Extubated', 'Self Extubation')
        OR item IN (467, 226732) AND regexp_matches(text, 'cannula|face tent|aerosol|neb|venti.?mask|rebreather', 'i')
        THEN 0
END;
