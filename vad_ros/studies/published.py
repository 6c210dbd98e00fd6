"""The F1 scores, in percent, that Shahid, Beyan and Murino report on the Columbia dataset.

Each row holds the score of each of `COLUMBIA_SPEAKERS` in order, then their mean, and then their
standard deviation.
"""

COLUMBIA_SPEAKERS = {
    'bell': 'Bell',
    'boll': 'Bollinger',
    'lieb': 'Lieberman',
    'long': 'Long',
    'sick': 'Sick',
}
"""Maps the stem of each label file in the dataset to the column title in the papers."""

PRIMITIVE_F1_SCORES = {  # ICIAP 2019, Table 1
    'Brox flow, softmax': (84.01, 69.25, 68.8, 53.31, 68.19, 68.71, 9.71),
    'TV-L1 flow, softmax': (85.63, 81.73, 80.12, 69.36, 70.83, 77.53, 6.35),
    'RGB dynamic image, softmax': (86.07, 93.30, 91.88, 73.62, 86.34, 86.24, 6.94),
    'RGB dynamic image, SVM': (86.34, 93.78, 92.34, 76.09, 86.25, 86.96, 6.24),
    'Brox dynamic image, softmax': (84.08, 72.27, 80.57, 60.01, 68.89, 73.16, 8.56),
    'TV-L1 dynamic image, softmax': (89.97, 86.56, 85.15, 82.46, 85.43, 85.91, 2.44),
    'TV-L1 dynamic image, SVM': (89.16, 88.82, 85.82, 81.39, 85.97, 86.23, 2.79),
}
ABLATION_F1_SCORES = {  # ICCV Workshops 2019, Table 1
    'AlexNet, softmax': (78.29, 84.38, 59.39, 63.59, 64.14, 69.96, 10.76),
    'Softmax, no augmentation': (85.95, 91.08, 90.71, 71.84, 85.95, 85.11, 7.82),
    'Softmax': (86.07, 93.30, 91.88, 73.62, 86.34, 86.24, 7.76),
    'SVM': (86.35, 93.78, 92.34, 76.09, 86.25, 86.96, 6.97),
    'AE+SVM': (86.54, 92.95, 92.19, 77.57, 86.96, 87.24, 6.15),
    'AE+SVM, balanced': (87.18, 93.58, 92.10, 78.22, 87.39, 87.69, 6.00),
    '2AE+SVM': (86.34, 94.44, 92.09, 78.66, 87.16, 87.74, 6.09),
    '2AE+SVM, balanced': (87.28, 94.01, 92.20, 80.70, 87.35, 88.31, 5.18),
    'SA+SVM': (86.51, 94.12, 92.33, 77.32, 86.87, 87.43, 6.56),
    '2AE+SA+SVM': (87.28, 96.35, 92.15, 83.03, 87.21, 89.20, 5.14),
}
