"""The conditions of the synthetic ICU cohort. Codes and drug names are real; every rate is invented."""

from typing import NamedTuple


class Condition(NamedTuple):
    name: str
    share: float  # of stays
    log_odds: float  # added to the risk of death
    diagnoses: dict[str, str]  # ICD-10-CM code: label, the most typical first
    protocol: tuple[tuple[str, ...], ...]  # the drugs of each day


ACUTE = (
    Condition(
        "Septic shock",
        0.17,
        1.9,
        {
            "R65.21": "Severe sepsis with septic shock",
            "A41.9": "Sepsis, unspecified organism",
            "N17.9": "Acute kidney failure",
            "N39.0": "Urinary tract infection",
        },
        (
            ("norepinephrine", "piperacillin-tazobactam", "vancomycin"),
            ("norepinephrine", "vasopressin", "hydrocortisone"),
            ("meropenem", "hydrocortisone"),
        ),
    ),
    Condition(
        "Myocardial infarction",
        0.16,
        -0.3,
        {
            "I21.4": "Non-ST elevation myocardial infarction",
            "I25.10": "Coronary atherosclerosis",
            "R07.9": "Chest pain",
        },
        (
            ("aspirin", "heparin", "nitroglycerin"),
            ("aspirin", "ticagrelor", "atorvastatin"),
            ("metoprolol", "ramipril"),
        ),
    ),
    Condition(
        "Acute heart failure",
        0.14,
        0.5,
        {
            "I50.23": "Acute on chronic systolic heart failure",
            "J81.0": "Acute pulmonary edema",
            "I42.0": "Dilated cardiomyopathy",
        },
        (("furosemide", "dobutamine"), ("furosemide", "spironolactone"), ("bumetanide", "carvedilol")),
    ),
    Condition(
        "COPD exacerbation",
        0.14,
        0.1,
        {
            "J44.1": "COPD with acute exacerbation",
            "J96.02": "Acute respiratory failure with hypercapnia",
            "J18.9": "Pneumonia, unspecified organism",
        },
        (
            ("albuterol", "ipratropium", "methylprednisolone"),
            ("albuterol", "azithromycin"),
            ("prednisone", "tiotropium"),
        ),
    ),
    Condition(
        "Diabetic ketoacidosis",
        0.11,
        -1.3,
        {
            "E10.10": "Type 1 diabetes with ketoacidosis",
            "E86.0": "Dehydration",
            "E87.6": "Hypokalemia",
        },
        (
            ("insulin regular", "potassium chloride"),
            ("insulin regular", "dextrose 5%", "potassium phosphate"),
            ("insulin glargine", "insulin lispro"),
        ),
    ),
    Condition(
        "Variceal bleeding",
        0.09,
        1.3,
        {
            "I85.11": "Secondary esophageal varices with bleeding",
            "K70.30": "Alcoholic cirrhosis of liver",
            "D62": "Acute posthemorrhagic anemia",
        },
        (
            ("octreotide", "ceftriaxone", "phytonadione"),
            ("octreotide", "lactulose"),
            ("propranolol", "rifaximin"),
        ),
    ),
    Condition(
        "Subarachnoid hemorrhage",
        0.09,
        1.5,
        {
            "I60.9": "Nontraumatic subarachnoid hemorrhage",
            "G93.6": "Cerebral edema",
            "R56.9": "Convulsions",
        },
        (
            ("nicardipine", "mannitol", "levetiracetam"),
            ("nimodipine", "levetiracetam"),
            ("nimodipine", "labetalol"),
        ),
    ),
    Condition(
        "Alcohol withdrawal",
        0.10,
        -0.9,
        {
            "F10.231": "Alcohol dependence with withdrawal delirium",
            "E83.42": "Hypomagnesemia",
            "K70.10": "Alcoholic hepatitis",
        },
        (
            ("lorazepam", "thiamine", "magnesium sulfate"),
            ("dexmedetomidine", "thiamine"),
            ("chlordiazepoxide", "folic acid"),
        ),
    ),
)

# code: (label, share of stays)
CHRONIC = {
    "I10": ("Essential hypertension", 0.35),
    "E78.5": ("Hyperlipidemia", 0.18),
    "E11.9": ("Type 2 diabetes", 0.15),
    "I48.91": ("Atrial fibrillation", 0.10),
    "K21.9": ("Gastro-esophageal reflux disease", 0.09),
    "E66.9": ("Obesity", 0.08),
    "N18.9": ("Chronic kidney disease", 0.07),
    "E03.9": ("Hypothyroidism", 0.06),
    "F32.9": ("Major depressive disorder", 0.05),
    "G47.33": ("Obstructive sleep apnea", 0.04),
}

# drug: chance on any one day, whatever the condition
ROUTINE = {
    "pantoprazole": 0.6,
    "acetaminophen": 0.5,
    "enoxaparin": 0.45,
    "ondansetron": 0.08,
    "docusate": 0.06,
    "morphine": 0.04,
    "melatonin": 0.03,
    "levothyroxine": 0.02,
    "gabapentin": 0.02,
    "amlodipine": 0.02,
}
