import numpy as np
import pandas as pd

table = pd.DataFrame({'right': [7, 9], 'seen': [2, 4]})
print (table.right / table.seen).tolist(), (table / 2).values.tolist(), (9 / table.seen).tolist(), (np.array([7, 9]) / table.seen).tolist()
print table.right.sum() / 5, (table.right.values / 2).tolist(), (pd.Index([7]) / 2).tolist(), (table.right // 2).tolist(), np.divide(table.right, 2).tolist()
table['right'] /= 2
print table.right.tolist(), (table.seen.astype(np.uint8)[0] - 3)
print pd.DataFrame({'b': [1], 'a': [2]}).values.tolist(), pd.Series({'b': 1, 'a': 2}).tolist(), pd.Series(np.uint8([200, 101])).sum() / 2
