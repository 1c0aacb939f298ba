"""The main job: which representation should I use here?"""
