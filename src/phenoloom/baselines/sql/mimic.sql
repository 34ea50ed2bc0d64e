-- The first 24 hours of each admission's first ICU stay, in MIMIC-III and MIMIC-IV alike.
CREATE TEMP TABLE icu AS
SELECT hadm_id AS stay_id, any_value(subject_id) AS patient_id, min(intime::TIMESTAMP) AS opens,
    opens + INTERVAL 24 HOUR AS closes
FROM icustays WHERE chosen(hadm_id) GROUP BY 1;

-- A value must be above 0 and at most `most`. Fahrenheit and percentages are converted below.
CREATE TEMP TABLE items AS
SELECT measure, most, unnest(ids) AS item FROM (VALUES
    ('heart_rate', 299, [211, 220045]),
    ('systolic_pressure', 399, [51, 442, 455, 6701, 220050, 220179, 225309]),
    ('mean_pressure', 299, [52, 443, 456, 6702, 220052, 220181, 225312]),
    ('respiratory_rate', 69, [615, 618, 220210, 224690]),
    ('celsius', 50, [676, 223762]),
    ('fahrenheit', 120, [678, 223761]),
    ('eyes', 4, [184, 220739]),
    ('verbal', 5, [723, 223900]),
    ('motor', 6, [454, 223901]),
    ('charted_fio2', 100, [190, 3420, 3422, 223835]),
    ('glucose', 10000, [807, 811, 1529, 3744, 3745, 220621, 225664, 226537, 50809, 50931]),
    ('pao2', 800, [50821]),
    ('paco2', 300, [50818]),
    ('ph', 14, [50820]),
    ('fio2', 100, [50816]),
    ('sodium', 200, [50824, 50983]),
    ('potassium', 30, [50822, 50971]),
    ('bicarbonate', 10000, [50882]),
    ('creatinine', 150, [50912]),
    ('urea_nitrogen', 300, [51006]),
    ('haematocrit', 100, [50810, 51221]),
    ('white_cells', 1000, [51300, 51301]),
    ('albumin', 10, [50862]),
    ('bilirubin', 150, [50885])
) AS listed (measure, most, ids);

-- One pass over each large table. Laboratory values count from 6 hours before the ICU.
CREATE TEMP TABLE observed AS
SELECT stay_id, time, item, text, measure, CASE WHEN value > 0 AND value <= most THEN value END AS value
FROM (
    SELECT stay_id, charttime::TIMESTAMP AS time, num(itemid) AS item, value AS text, num(valuenum) AS value
    FROM chartevents JOIN icu ON stay_id = hadm_id
    WHERE time >= opens AND time < closes AND yes(error) IS NOT true
    UNION ALL
    SELECT stay_id, charttime::TIMESTAMP AS time, num(itemid), value, num(valuenum)
    FROM labevents JOIN icu ON patient_id = subject_id
    WHERE time >= opens - INTERVAL 6 HOUR AND time < closes
) LEFT JOIN items USING (item)
WHERE measure IS NOT NULL OR item IN (467, 469, 226732, 50800, 52033) OR ventilation(item, text) IS NOT NULL;

CREATE TEMP VIEW readings AS
SELECT stay_id, measure, value FROM observed
UNION ALL SELECT stay_id, 'temperature', value FROM observed WHERE measure = 'celsius' AND value > 10
UNION ALL SELECT stay_id, 'temperature', round((value - 32) / 1.8, 2) FROM observed
WHERE measure = 'fahrenheit' AND value > 70;

CREATE TEMP TABLE support AS
SELECT stay_id, time, min(state) AS state FROM (
    SELECT stay_id, time, ventilation(item, text) AS state FROM observed WHERE text IS NOT NULL
    UNION ALL SELECT stay_id, time, 0 FROM extubations
) WHERE state IS NOT NULL GROUP BY ALL;

CREATE TEMP TABLE masks AS
SELECT stay_id, min(time) - INTERVAL 1 HOUR AS mask_on, max(time) + INTERVAL 4 HOUR AS mask_off
FROM observed WHERE item IN (467, 469, 226732) AND regexp_matches(text, 'cpap|bipap', 'i') GROUP BY ALL;

CREATE MACRO fraction(x) AS CASE WHEN x BETWEEN 0.2 AND 1 THEN x WHEN x >= 20 THEN x / 100 END;

CREATE TEMP TABLE gases AS
SELECT g.stay_id, coalesce(g.fio2, CASE WHEN c.time >= g.time - INTERVAL 4 HOUR THEN c.fio2 END) AS fio2, pao2, paco2, ph,
    coalesce(state = 1 AND s.time >= g.time - to_hours(hours_between_settings()), false)::INTEGER AS ventilated,
    coalesce(g.time BETWEEN mask_on AND mask_off, false)::INTEGER AS cpap
FROM (
    SELECT stay_id, time, max(fraction(value)) FILTER (measure = 'fio2') AS fio2,
        max(value) FILTER (measure = 'pao2') AS pao2, max(value) FILTER (measure = 'paco2') AS paco2,
        max(value) FILTER (measure = 'ph') AS ph
    FROM observed GROUP BY stay_id, time
    -- Samples of one minute cannot be told apart, so a venous one beside it rules an arterial one out.
    HAVING bool_and(text LIKE 'ART%') FILTER (item IN (50800, 52033))
) g
ASOF LEFT JOIN (
    SELECT stay_id, time, max(fraction(value)) AS fio2 FROM observed
    WHERE measure = 'charted_fio2' AND fraction(value) IS NOT NULL GROUP BY ALL
) c ON c.stay_id = g.stay_id AND g.time >= c.time
ASOF LEFT JOIN support s ON s.stay_id = g.stay_id AND g.time >= s.time
LEFT JOIN masks ON masks.stay_id = g.stay_id;

-- The examination with the lowest total. An intubated patient cannot be assessed, and counts as normal.
CREATE TEMP TABLE coma AS
SELECT DISTINCT ON (stay_id) stay_id,
    if(tube, 4, coalesce(eyes, 4)) AS gcs_eyes, if(tube, 5, coalesce(verbal, 5)) AS gcs_verbal,
    if(tube, 6, coalesce(motor, 6)) AS gcs_motor
FROM (
    SELECT stay_id, time, last(COLUMNS(['eyes', 'verbal', 'motor', 'tube']) IGNORE NULLS) OVER (
        PARTITION BY stay_id ORDER BY time RANGE INTERVAL 6 HOUR PRECEDING
    )
    FROM (
        SELECT stay_id, time, min(value) FILTER (measure = 'eyes') AS eyes,
            min(value) FILTER (measure = 'verbal') AS verbal, min(value) FILTER (measure = 'motor') AS motor,
            bool_or(text IN ('1.0 ET/Trach', 'No Response-ETT')) FILTER (measure = 'verbal') AS tube
        FROM observed WHERE measure IN ('eyes', 'verbal', 'motor') GROUP BY ALL
    )
) AS examined (stay_id, time, eyes, verbal, motor, tube)
ORDER BY stay_id, gcs_eyes + gcs_verbal + gcs_motor, time;

CREATE TEMP TABLE voided AS
SELECT stay_id, greatest(sum(if(num(itemid) = 227488, -1, 1) * num(value)), 0) AS urine -- less irrigant put in
FROM outputevents JOIN icu ON stay_id = hadm_id
WHERE charttime::TIMESTAMP >= opens AND charttime::TIMESTAMP < closes AND num(value) IS NOT NULL AND num(itemid) IN (
    40055, 40056, 40057, 40069, 40085, 40086, 40094, 40096, 40405, 40428, 40473, 40651, 40715, 43175,
    226557, 226558, 226559, 226560, 226561, 226563, 226564, 226565, 226567, 226584, 227488, 227489
)
GROUP BY ALL;

-- Coded at discharge, so these can hold what was learnt after the first day.
CREATE MACRO coded(code, low, high) AS left(code, len(low)) BETWEEN low AND high;
CREATE TEMP TABLE chronic AS
SELECT stay_id,
    bool_or(if(version = 9, coded(code, '5854', '5856'), coded(code, 'N184', 'N186')))::INTEGER AS chronic_dialysis,
    bool_or(if(version = 9, coded(code, '042', '044'), coded(code, 'B20', 'B22') OR code LIKE 'B24%'))::INTEGER AS aids,
    bool_or(if(
        version = 9,
        coded(code, '20000', '20522') OR coded(code, '20580', '20702') OR coded(code, '20720', '20892')
            OR code IN ('2386', '2733'),
        coded(code, 'C81', 'C96')
    ))::INTEGER AS haematological_malignancy,
    bool_or(if(
        version = 9,
        coded(code, '1960', '1991') OR coded(code, '20970', '20975') OR code IN ('20979', '78951'),
        coded(code, 'C77', 'C79') OR code LIKE 'C800%'
    ))::INTEGER AS metastatic_cancer
FROM diagnoses GROUP BY ALL;

CREATE TEMP TABLE stays AS
SELECT stay_id, age, greatest(date_diff('second', admittime::TIMESTAMP, opens) / 60, 0) AS minutes_before_icu, urine,
    coma.* EXCLUDE (stay_id),
    (stay_id IN (SELECT stay_id FROM support WHERE state = 1))::INTEGER AS ventilated,
    (stay_id IN (SELECT stay_id FROM masks))::INTEGER AS cpap,
    surgery, (upper(trim(admission_type)) = 'ELECTIVE')::INTEGER AS elective,
    chronic.* EXCLUDE (stay_id),
    greatest(chronic_dialysis, aids, haematological_malignancy) AS organ_insufficiency
FROM icu
JOIN (SELECT hadm_id AS stay_id, admittime, admission_type FROM admissions) USING (stay_id)
LEFT JOIN (
    SELECT stay_id, bool_or(regexp_matches(curr_service, 'surg|ortho', 'i'))::INTEGER AS surgery
    FROM services JOIN icu ON stay_id = hadm_id WHERE transfertime::TIMESTAMP < closes GROUP BY ALL
) USING (stay_id)
LEFT JOIN ages USING (stay_id) LEFT JOIN voided USING (stay_id) LEFT JOIN coma USING (stay_id)
LEFT JOIN chronic USING (stay_id);
