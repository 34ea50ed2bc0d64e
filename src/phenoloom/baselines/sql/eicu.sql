-- apacheApsVar already holds each measure's worst value by the rule of APS III. -1 is missing.
CREATE MACRO given(x) AS CASE WHEN num(x) >= 0 THEN num(x) END;
CREATE MACRO flag(x) AS yes(CASE WHEN trim(x) NOT IN ('-1', '-1.0') THEN x END);

CREATE TEMP TABLE aps AS
SELECT DISTINCT ON (stay_id) patientunitstayid AS stay_id, * FROM apacheapsvar WHERE chosen(stay_id);

CREATE TEMP TABLE stays AS
SELECT DISTINCT ON (stay_id)
    stay_id,
    CASE WHEN p.age LIKE '>%' THEN 90 ELSE given(p.age) END AS age,
    CASE WHEN num(hospitaladmitoffset) > 0 THEN 0 ELSE -num(hospitaladmitoffset) END AS minutes_before_icu,
    given(urine) AS urine,
    -- `meds` marks a patient too sedated to assess, who counts as normal.
    CASE WHEN flag(aps.meds) THEN 4 ELSE nullif(given(aps.eyes), 0) END AS gcs_eyes,
    CASE WHEN flag(aps.meds) THEN 5 ELSE nullif(given(aps.verbal), 0) END AS gcs_verbal,
    CASE WHEN flag(aps.meds) THEN 6 ELSE nullif(given(aps.motor), 0) END AS gcs_motor,
    greatest(flag(oobintubday1), flag(intubated))::INTEGER AS ventilated,
    flag(vent)::INTEGER AS ventilated_at_worst_rate,
    (greatest(flag(oobventday1), flag(vent))
        AND greatest(flag(oobintubday1), flag(intubated)) IS NOT true)::INTEGER AS cpap,
    -- electivesurgery is blank unless the patient came from surgery.
    CASE WHEN v.stay_id IS NOT NULL THEN (given(electivesurgery) IS NOT NULL)::INTEGER END AS surgery,
    CASE WHEN v.stay_id IS NOT NULL THEN coalesce(flag(electivesurgery), false)::INTEGER END AS elective,
    flag(dialysis)::INTEGER AS chronic_dialysis,
    greatest(
        flag(hepaticfailure), flag(cirrhosis), flag(immunosuppression), flag(v.aids), flag(lymphoma), flag(leukemia),
        flag(dialysis)
    )::INTEGER AS organ_insufficiency,
    flag(v.aids)::INTEGER AS aids,
    greatest(flag(lymphoma), flag(leukemia))::INTEGER AS haematological_malignancy,
    flag(metastaticcancer)::INTEGER AS metastatic_cancer
FROM (SELECT patientunitstayid AS stay_id, age, hospitaladmitoffset FROM patient) p
LEFT JOIN aps USING (stay_id)
LEFT JOIN (SELECT patientunitstayid AS stay_id, * FROM apachepredvar) v USING (stay_id)
WHERE chosen(stay_id);

CREATE TEMP VIEW readings AS
FROM (
    UNPIVOT (
        SELECT stay_id, given(heartrate) AS heart_rate, given(meanbp) AS mean_pressure,
            given(respiratoryrate) AS respiratory_rate,
            CASE WHEN num(temperature) BETWEEN 10 AND 50 THEN num(temperature) END AS temperature,
            given(sodium) AS sodium, given(creatinine) AS creatinine, given(bun) AS urea_nitrogen,
            given(hematocrit) AS haematocrit, given(wbc) AS white_cells, given(albumin) AS albumin,
            given(bilirubin) AS bilirubin, given(glucose) AS glucose
        FROM aps
    ) ON COLUMNS(* EXCLUDE stay_id) INTO NAME measure VALUE value
)
UNION ALL
SELECT patientunitstayid, measure, num(value)
FROM (
    SELECT patientunitstayid, labresultoffset AS minute, labresult AS value,
        CASE labname WHEN 'potassium' THEN 'potassium' ELSE 'bicarbonate' END AS measure
    FROM lab WHERE labname IN ('potassium', 'bicarbonate', 'HCO3')
    UNION ALL SELECT patientunitstayid, observationoffset, systemicsystolic, 'systolic_pressure' FROM vitalperiodic
    UNION ALL SELECT patientunitstayid, observationoffset, noninvasivesystolic, 'systolic_pressure' FROM vitalaperiodic
)
WHERE num(minute) >= 0 AND num(minute) < 1440 AND num(value) > 0 AND num(value) < 400;

CREATE TEMP VIEW gases AS
SELECT stay_id, CASE WHEN num(fio2) BETWEEN 20 AND 100 THEN num(fio2) / 100 END AS fio2,
    given(pao2) AS pao2, given(pco2) AS paco2, given(ph) AS ph,
    flag(intubated)::INTEGER AS ventilated, flag(vent)::INTEGER AS cpap
FROM aps WHERE coalesce(given(pao2), given(ph)) IS NOT NULL;
