[CDF]
Version=GC3.0

[Chip]
Rows=6
Cols=8

[Unit0]
Name=NONE

[Unit0_Block1]
Name=AFFX-control
NumCells=2
CellHeader=X	Y	PBASE	TBASE
Cell1=0	0	A	T
Cell2=1	0	A	T

[Unit1]
Name=NONE

[Unit1_Block1]
Name=gene_0
NumCells=2
CellHeader=X	Y	PBASE	TBASE
Cell1=2	0	A	T
Cell2=3	0	A	T

[Unit2]
Name=NONE

[Unit2_Block1]
Name=gene_1
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=4	0	A	T
Cell2=5	0	A	T
Cell3=6	0	A	T
Cell4=7	0	A	T

[Unit3]
Name=NONE

[Unit3_Block1]
Name=gene_2
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=0	1	A	T
Cell2=1	1	A	T
Cell3=2	1	A	T
Cell4=3	1	A	T

[Unit4]
Name=NONE

[Unit4_Block1]
Name=gene_3
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=4	1	A	T
Cell2=5	1	A	T
Cell3=6	1	A	T
Cell4=7	1	A	T

[Unit5]
Name=NONE

[Unit5_Block1]
Name=gene_4
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=0	2	A	T
Cell2=1	2	A	T
Cell3=2	2	A	T
Cell4=3	2	A	T

[Unit6]
Name=NONE

[Unit6_Block1]
Name=gene_5
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=4	2	A	T
Cell2=5	2	A	T
Cell3=6	2	A	T
Cell4=7	2	A	T

[Unit7]
Name=NONE

[Unit7_Block1]
Name=gene_6
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=0	3	A	T
Cell2=1	3	A	T
Cell3=2	3	A	T
Cell4=3	3	A	T

[Unit8]
Name=NONE

[Unit8_Block1]
Name=gene_7
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=4	3	A	T
Cell2=5	3	A	T
Cell3=6	3	A	T
Cell4=7	3	A	T

[Unit9]
Name=NONE

[Unit9_Block1]
Name=gene_8
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=0	4	A	T
Cell2=1	4	A	T
Cell3=2	4	A	T
Cell4=3	4	A	T

[Unit10]
Name=NONE

[Unit10_Block1]
Name=gene_9
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=4	4	A	T
Cell2=5	4	A	T
Cell3=6	4	A	T
Cell4=7	4	A	T

[Unit11]
Name=NONE

[Unit11_Block1]
Name=gene_10
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=0	5	A	T
Cell2=1	5	A	T
Cell3=2	5	A	T
Cell4=3	5	A	T

[Unit12]
Name=NONE

[Unit12_Block1]
Name=gene_11
NumCells=4
CellHeader=X	Y	PBASE	TBASE
Cell1=4	5	A	T
Cell2=5	5	A	T
Cell3=6	5	A	T
Cell4=7	5	A	T
